from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, terminal
from ecgfed_plugins.commands.compare.comparison import find_runs
from ecgfed_plugins.commands.compare.summary import summarise
from ecgfed_plugins.commands.report.options import Figures


def compare(
    paths: Annotated[list[Path], typer.Argument(help="Run folders, or folders that hold them.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the page and CSV; else the one folder given, or here."),
    ] = None,
    figures: Figures = None,
) -> None:
    """Set runs' quality, time and bytes side by side."""
    finished = []
    for folder in find_runs(paths):
        if folder.metrics.exists():
            finished.append(folder)
        else:
            terminal(stderr=True).print(f"Left out, as it is unfinished: {folder.path}", style="yellow")
    if not finished:
        raise EcgfedError("None of these runs is finished. Finish one with --resume.")
    summarise(finished, out or (paths[0] if len(paths) == 1 else Path()), figures)
