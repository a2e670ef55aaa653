"""The options of commands that read new recordings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ecgfed_plugins.dataset.formats import ReadOptions

Rate = Annotated[float | None, typer.Option(min=1, help="In Hz, for files that do not say.")]
Units = Annotated[str | None, typer.Option(help="mV, uV, V or units a millivolt, likewise.")]
Leads = Annotated[str | None, typer.Option(metavar="I,II,...", help="The columns' names, likewise.")]
StandIn = Annotated[str | None, typer.Option(help="What to take for a lead that is missing: V5, or V1=V5.")]
UsedBy = Annotated[
    str | None,
    typer.Option("--site", metavar="NAME", help="The model that this site uses; else the shared one."),
]


def read_options_from(rate: float | None, units: str | None, leads: str | None) -> ReadOptions:
    from ecgfed_plugins.dataset.formats import ReadOptions

    return ReadOptions(rate, _units(units), tuple(leads.split(",")) if leads else None)


def _units(text: str | None) -> str | float | None:
    try:
        return float(text) if text else None
    except ValueError:
        return text
