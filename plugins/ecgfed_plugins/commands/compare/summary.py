"""A comparison as a table in the terminal, a CSV file and a page."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.segment import Segments
from rich.table import Table

from ecgfed_core import RunFolder, notes_of, terminal
from ecgfed_plugins.commands.compare.comparison import Section, compare_runs, footnotes
from ecgfed_plugins.commands.compare.sheet import write_sheet

_CLASS_SCORES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced"}
_COSTS = {"seconds": "Seconds", "upload_megabytes": "MB up"}


def summarise(folders: Sequence[RunFolder], out: Path, figures: Path | None = None) -> None:
    from ecgfed_plugins.commands.compare.page import write_comparison

    sections, console = compare_runs(folders), terminal()
    groups = [group for section in sections for group in section.groups]
    notes, marks = footnotes([[note for run in group.runs for note in notes_of(run)] for group in groups])
    remaining = iter(marks)
    for section in sections:
        scoring = section.scoring
        if sections[1:] or scoring.subject:
            console.print(f"Task {scoring.name}{': lower is better' * scoring.lower_is_better}", style="bold")
        _print_table(console, section, remaining)
        if sections[1:]:
            console.print()
    console.print("Test figures: mean ± standard deviation over seeds. Seconds are those of the rounds.")
    for note in notes:
        console.print(note, style="yellow")
    sheet, picture, page = (out / f"compare.{kind}" for kind in ("csv", "png", "html"))
    write_sheet(sheet, sections)
    write_comparison(sections, page, picture, figures)
    console.print("\n".join(str(path) for path in (sheet, picture, page, figures) if path))


def _print_table(console: Console, section: Section, marks: Iterator[str]) -> None:
    scoring, table, variant = section.scoring, Table(box=None, pad_edge=False), ""
    scores = {key: textwrap.fill(scoring.titles[key], 13) for key in scoring.headline}
    columns = (_CLASS_SCORES if scoring.targets == "class" else scores) | _COSTS
    table.add_column("Run")
    for heading in ("Seeds", *columns.values()):
        table.add_column(heading, justify="right")
    for group in section.groups:
        table.add_row(group.protection, str(len(group.seeds)), *map(group.shown, columns), next(marks))
    # Settings go between the rows at full width. Within a cell they would be broken every few letters.
    lines = console.render_lines(table, console.options.update(width=10_000), pad=False, new_lines=True)
    for line in lines[: -len(section.groups)]:
        console.print(Segments(line))
    for group, line in zip(section.groups, lines[-len(section.groups) :], strict=True):
        if group.variant != variant:
            console.print(variant := group.variant, style="bold", soft_wrap=False)
        console.print(Segments(line))
