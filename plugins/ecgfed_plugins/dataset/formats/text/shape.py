"""How a text file is laid out, judged from its first lines."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

from ecgfed_core import UnusableRecordError
from ecgfed_plugins.dataset.formats.channels import is_lead, split_label
from ecgfed_plugins.dataset.formats.files import open_text
from ecgfed_plugins.dataset.formats.limits import MAX_CHANNELS
from ecgfed_plugins.dataset.formats.text.cells import TIME_OF_DAY, find_separator, is_number, split_line
from ecgfed_plugins.dataset.formats.text.header import find_header

HEAD_CHARACTERS, HEAD_LINES, TYPICAL_LINES = 1 << 18, 400, 40
# Notes with a number or two in them are no table.
FEWEST_SAMPLES = 10
NO_TABLE = "not a table of numbers"


@dataclass(frozen=True)
class Column:
    """`cells` are those in the first lines that are not empty."""

    place: int
    name: str
    unit: str
    cells: tuple[str, ...]

    @property
    def numbers(self) -> list[float]:
        return [
            float(cell.replace(",", ".").replace("\u2212", "-")) for cell in filter(is_number, self.cells)
        ]


@dataclass(frozen=True)
class Shape:
    separator: str
    decimal: str
    lines_above: int
    blank_lines_are_gaps: bool
    titles: list[str]
    columns: list[Column]


def find_shape(path: Path) -> Shape:
    lines = _head(path)
    # Titles come first and a footer last, so the later lines with digits are mostly samples.
    filled = [line for line in lines if re.search(r"\d", line)]
    sample = filled[len(filled) // 2 :][-TYPICAL_LINES:]
    separator = find_separator(sample)
    typical = [split_line(line, separator) for line in sample]
    width = mode(map(len, typical or [[]]))
    if width > MAX_CHANNELS:
        raise UnusableRecordError("too many columns", f"it has {width}. Save a row for each sample")
    cells = list(zip(*(row for row in typical if len(row) == width), strict=True))
    numeric = [place for place, column in enumerate(cells) if 2 * sum(map(is_number, column)) > len(column)]
    decimal = "," if any("," in cell for place in numeric for cell in cells[place]) else "."

    rows = [split_line(line, separator) for line in lines]
    samples = [line for line, row in enumerate(rows) if numeric and _is_sample(row, numeric)]
    if len(samples) < FEWEST_SAMPLES:
        raise UnusableRecordError(NO_TABLE, f"its first lines hold {len(samples)} samples")
    start = samples[0]
    header = find_header(rows[:start], numeric[-1] + 1, width, aligned=separator != " ")
    if header:  # A recording can begin with a gap.
        timed = (
            line for line in range(header.line + 1, start) if TIME_OF_DAY.search("".join(rows[line][:1]))
        )
        start = next(timed, start)
    start += _numbers_the_columns(rows[start]) and not header
    columns = [
        Column(place, *label, tuple(row[place] for row in rows[start:] if place < len(row) and row[place]))
        for place, label in enumerate(header.labels if header else [("", "")] * width)
    ]
    # A spreadsheet saves a lone empty cell as a blank line. Some programs put one after every row.
    gaps = len(columns) == 1 and 3 * lines[start:].count("") < len(lines) - start
    return Shape(separator, decimal, start, gaps, lines[: header.line if header else start], columns)


def _head(path: Path) -> list[str]:
    with open_text(path) as file:
        head = file.read(HEAD_CHARACTERS)
    if "\0" in head:
        raise UnusableRecordError(NO_TABLE, "it is binary or UTF-16. Save it as UTF-8 text")
    return head.split("\n")[: -1 if len(head) == HEAD_CHARACTERS else None][:HEAD_LINES]


def _is_sample(row: list[str], numeric: list[int]) -> bool:
    cells = [row[place] for place in numeric if row[place]] if len(row) > numeric[-1] else []
    words = [cell for cell in cells if not is_number(cell)]
    return len(cells) > 2 * len(words) and not any(is_lead(split_label(word)[0]) for word in words)


def _numbers_the_columns(row: list[str]) -> bool:
    """As pandas heads a table without names."""
    cells = [cell for cell in row if cell]
    return len(cells) > 2 and any(cells == [str(first + n) for n in range(len(cells))] for first in (0, 1))
