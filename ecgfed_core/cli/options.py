"""Options that commands share, bundled or not."""

from pathlib import Path
from typing import Annotated

import typer

FinishedRun = Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder.")]
Data = Annotated[str | None, typer.Option(metavar="NAME_OR_PATH", help="Use this dataset instead.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in train.epochs=2.")
]
