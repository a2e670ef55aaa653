"""The plugins bundled with ecgfed: a folder per hook point, a file per plugin.

`predict`, `inspect`, `explain` and `evaluate` are those commands as calls.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ecgfed_plugins.commands.evaluate.evaluation import evaluate
    from ecgfed_plugins.commands.explain.explaining import explain_run as explain
    from ecgfed_plugins.commands.inspect.inspection import inspect
    from ecgfed_plugins.commands.predict.prediction import predict
    from ecgfed_plugins.dataset.formats import ReadOptions

__all__ = ["ReadOptions", "evaluate", "explain", "inspect", "predict"]

# These bring in PyTorch or SciPy, which `ecgfed --help` must not wait for.
_ON_DEMAND = {
    "ReadOptions": ("dataset.formats", "ReadOptions"),
    "evaluate": ("commands.evaluate.evaluation", "evaluate"),
    "explain": ("commands.explain.explaining", "explain_run"),
    "inspect": ("commands.inspect.inspection", "inspect"),
    "predict": ("commands.predict.prediction", "predict"),
}


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, own = _ON_DEMAND[name]
    return getattr(import_module(f"{__name__}.{module}"), own)
