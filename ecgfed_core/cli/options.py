"""Options that commands share, bundled or not."""

from typing import Annotated

import typer

Data = Annotated[str | None, typer.Option(metavar="NAME_OR_PATH", help="Use this dataset instead.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in train.epochs=2.")
]
