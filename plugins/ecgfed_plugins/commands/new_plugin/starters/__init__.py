"""A working plugin for each hook point. `Starter` and `starter` become the new plugin's names."""
