"""`ecgfed inspect`: what training would make of each recording, and a page that shows it."""

from ecgfed_plugins.viewer.findings import Row
from ecgfed_plugins.viewer.inspection import inspect
from ecgfed_plugins.viewer.output import INDEX, NOTICE

__all__ = ["INDEX", "NOTICE", "Row", "inspect"]
