"""Where plugins written for version 0.1 import `RunFolder` from."""

from ecgfed_core.store.folder import RunFolder

__all__ = ["RunFolder"]
