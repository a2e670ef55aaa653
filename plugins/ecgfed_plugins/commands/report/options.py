"""What the commands that write a page share."""

from pathlib import Path
from typing import Annotated

import typer

Figures = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also save each figure as PNG, SVG and PDF.")
]
