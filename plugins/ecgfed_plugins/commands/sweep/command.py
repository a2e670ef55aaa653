from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import Data, Overrides, RunFolder, parse_overrides
from ecgfed_plugins.commands.compare.summary import summarise
from ecgfed_plugins.commands.report.options import Figures
from ecgfed_plugins.commands.sweep import sweeping


def sweep(
    file: Annotated[str, typer.Argument(help="A run file, or a registry run, with a [sweep] table.")],
    data: Data = None,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Holds the runs; else runs/NAME.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Implied: a sweep always continues.")] = False,
    figures: Figures = None,
) -> None:
    """Train a grid of runs, then compare them."""
    results = sweeping.sweep(file, data=data, overrides=parse_overrides(overrides or []), out=out)
    summarise(
        [RunFolder(result.folder) for result in results], sweeping.sweep_folder(file, data, out), figures
    )
