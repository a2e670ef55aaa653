from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core.cli.options import FinishedRun
from ecgfed_core.console import showing_progress, terminal


def explain(
    run: FinishedRun,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to draw; else RUN/explanations.")
    ] = None,
) -> None:
    """Draw where the model looked, on test beats of each class."""
    from ecgfed_plugins.explainer.figures import explain_run

    with showing_progress() as observer:
        paths = explain_run(run, out, observer=observer)
    for path in paths:
        terminal().print(str(path))
