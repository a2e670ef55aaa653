"""A comparison as a table in the terminal, a CSV file and a page."""

from collections.abc import Sequence
from pathlib import Path

from rich.table import Table

from ecgfed_core import RunFolder, notes_of, terminal
from ecgfed_plugins.commands.compare.comparison import footnotes, group_runs, write_table

COLUMNS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced",
    "seconds": "Seconds",
    "upload_megabytes": "MB up",
}


def summarise(folders: Sequence[RunFolder], out: Path, figures: Path | None = None) -> None:
    from ecgfed_plugins.commands.compare.plots import write_comparison

    groups, console = group_runs(folders), terminal()
    table = Table(box=None, pad_edge=False)
    table.add_column("Run", overflow="fold")
    for heading in ("Seeds", *COLUMNS.values()):
        table.add_column(heading, justify="right", no_wrap=True)
    variant = ""
    notes, marks = footnotes([[note for run in group.runs for note in notes_of(run)] for group in groups])
    for group, mark in zip(groups, marks, strict=True):
        if group.variant != variant:
            table.add_row(variant := group.variant, style="bold")
        table.add_row(f"{group.protection} {mark}".strip(), str(len(group.seeds)), *map(group.shown, COLUMNS))
    console.print(table, soft_wrap=False)
    console.print("Test figures: mean ± standard deviation over seeds. Seconds are those of the rounds.")
    for note in notes:
        console.print(note, style="yellow")
    sheet, picture, page = (out / f"compare.{kind}" for kind in ("csv", "png", "html"))
    write_table(sheet, groups)
    write_comparison(groups, page, picture, figures)
    console.print("\n".join(str(path) for path in (sheet, picture, page, figures) if path))
