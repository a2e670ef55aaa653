"""A comparison as a table in the terminal, a CSV file and a page."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from ecgfed_core import RunFolder, notes_of, terminal
from ecgfed_plugins.commands.compare.comparison import Section, compare_runs, footnotes
from ecgfed_plugins.commands.compare.sheet import write_sheet
from ecgfed_plugins.commands.compare.wording import row_labels

_CLASS_SCORES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced"}
_COSTS = {"seconds": "Seconds", "upload_megabytes": "MB up"}
_LONGEST_NAME = 26


def summarise(folders: Sequence[RunFolder], out: Path, figures: Path | None = None) -> None:
    from ecgfed_plugins.commands.compare.page import write_comparison

    sections, console = compare_runs(folders), terminal()
    for section in sections:
        scoring = section.scoring
        if sections[1:] or scoring.subject:
            console.print(f"Task {section.name}{': lower is better' * scoring.lower_is_better}", style="bold")
        notes, marks = footnotes(
            [[note for run in own.runs for note in notes_of(run)] for own in section.groups]
        )
        _print_table(console, section, iter(marks))
        for note in notes:
            console.print(note, style="yellow")
        if sections[1:]:
            console.print()
    console.print("Test figures: mean ± standard deviation over seeds. Seconds are those of the rounds.")
    sheet, picture, page = (out / f"compare.{kind}" for kind in ("csv", "png", "html"))
    write_sheet(sheet, sections)
    write_comparison(sections, page, picture, figures)
    console.print("\n".join(str(path) for path in (sheet, picture, page, figures) if path))


def _print_table(console: Console, section: Section, marks: Iterator[str]) -> None:
    scoring, table = section.scoring, Table(box=None, pad_edge=False)
    scores = {key: textwrap.fill(scoring.titles[key], 13) for key in scoring.headline}
    columns = (_CLASS_SCORES if scoring.targets == "class" else scores) | _COSTS
    table.add_column("Run")
    for heading in ("Seeds", *columns.values()):
        table.add_column(heading, justify="right")
    labels = row_labels(section.groups)
    # A long name goes above its row at full width. Within a cell it would be broken every few letters.
    apart = [len(label) > _LONGEST_NAME or not label.isprintable() for label in labels]
    for group, label, above in zip(section.groups, labels, apart, strict=True):
        name = Text("" if above else label)
        table.add_row(name, str(len(group.seeds)), *map(group.shown, columns), next(marks))
    lines = console.render_lines(table, console.options.update(width=10_000), pad=False, new_lines=True)
    for line in lines[: -len(section.groups)]:
        console.print(Segments(line))
    for label, above, line in zip(labels, apart, lines[-len(section.groups) :], strict=True):
        if above:
            console.print(label, soft_wrap=False)
        console.print(Segments(line))
