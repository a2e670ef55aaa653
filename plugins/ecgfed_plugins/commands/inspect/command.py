from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import counted, parse_overrides, showing_progress, terminal
from ecgfed_plugins.commands.read_flags import Leads, Rate, Units, read_options_from


def inspect(
    path: Annotated[Path, typer.Argument(help="A recording, a folder of them, or a manifest.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("inspection"),
    rate: Rate = None,
    units: Units = None,
    leads: Leads = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in task=multilabel."),
    ] = None,
) -> None:
    """Check recordings before training: faults, traces and beats."""
    from ecgfed_core import summarise_notes
    from ecgfed_plugins.commands.inspect import inspection
    from ecgfed_plugins.commands.inspect.output import INDEX, NOTICE

    read_options = read_options_from(rate, units, leads)
    with showing_progress() as observer:
        rows = inspection.inspect(
            path,
            out,
            read_options=read_options,
            overrides=parse_overrides(overrides or []),
            observer=observer,
        )
    console = terminal()
    for note in summarise_notes(note for row in rows for note in row.notes):
        console.print(note, style="yellow")
    beats, left_out = sum(row.beats or 0 for row in rows), sum(row.left_out for row in rows)
    console.print(
        f"{counted(len(rows), 'record')}, {beats:,} beats; {left_out:,} would be left out", style="bold"
    )
    console.print(NOTICE, style="yellow")
    console.print(str(out / INDEX))
