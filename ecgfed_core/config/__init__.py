"""From a run file to a checked `RunConfig`, and the catalog of plugins."""

from ecgfed_core.config.run_config import RunConfig
from ecgfed_core.config.settings import Settings, Split, Train

__all__ = ["RunConfig", "Settings", "Split", "Train"]
