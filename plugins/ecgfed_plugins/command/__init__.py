"""Commands added to the CLI."""
