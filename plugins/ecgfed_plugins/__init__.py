"""The plugins bundled with ecgfed: a folder per hook point, a file per plugin."""
