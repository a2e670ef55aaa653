from collections.abc import Callable

from ecgfed_core import FinishedRun, RunFolder, figure, hookimpl, terminal


def starter(run: FinishedRun) -> None:
    """Print a finished run's test accuracy."""
    terminal().print(figure(RunFolder(run).read_metrics()["test"]["accuracy"]))


@hookimpl
def register_commands(register: Callable[[Callable[..., None]], None]) -> None:
    register(starter)
