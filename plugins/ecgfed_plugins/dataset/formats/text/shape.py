"""How a text file is laid out, judged from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ecgfed_core.errors import UnusableRecordError
from ecgfed_plugins.dataset.formats.channels import is_lead, split_label
from ecgfed_plugins.dataset.formats.files import open_text
from ecgfed_plugins.dataset.formats.limits import MAX_CHANNELS
from ecgfed_plugins.dataset.formats.units import scale_of

HEAD_CHARACTERS, HEAD_LINES = 1 << 18, 400
SEPARATORS = ("\t", ";", ",", "|", " ")

_NUMBER = re.compile(r"[-+\u2212]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)", re.I)
_WORD = re.compile(
    r"""(?:(?:lead|e[ck]g|elapsed) (?=\w))*(?:"[^"]*"|'[^']*'|\S+)(?: +[(\[][^)\]]*[)\]])?""", re.I
)
Rows = list[list[str]]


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
            float(cell.replace(",", ".").replace("\u2212", "-")) for cell in self.cells if _is_number(cell)
        ]

    @property
    def may_be_signal(self) -> bool:
        return is_lead(self.name) or any(map(_is_number, self.cells))


@dataclass(frozen=True)
class Shape:
    separator: str
    decimal: str
    lines_above: int
    titles: list[str]
    columns: list[Column]


def find_shape(path: Path) -> Shape:
    with open_text(path) as file:
        head = file.read(HEAD_CHARACTERS)
    if "\0" in head:
        raise UnusableRecordError("not a table of numbers", "it is binary or UTF-16. Save it as UTF-8 text")
    lines = head.split("\n")[: -1 if len(head) == HEAD_CHARACTERS else None][:HEAD_LINES]
    filled = [line for line in lines if re.search(r"\d", line)]
    sample = filled[len(filled) // 2 :][-40:]
    separator = _separator(sample)
    typical = [_split(line, separator) for line in sample]
    width = Counter(map(len, typical)).most_common(1)[0][0] if typical else 0
    if width > MAX_CHANNELS:
        raise UnusableRecordError("too many columns", f"it has {width}. Save a row for each sample")
    typical = [row for row in typical if len(row) == width]
    numeric = [
        place for place in range(width) if 2 * sum(_is_number(row[place]) for row in typical) > len(typical)
    ]
    rows = [_split(line, separator) for line in lines]
    start = _first_sample(rows, numeric)
    header, labels = _labels(rows[:start], width, numeric)
    body = [row for row in rows[start:] if any(row)]
    columns = [
        Column(place, *label, tuple(row[place] for row in body if place < len(row) and row[place]))
        for place, label in enumerate(labels)
    ]
    commas = any("," in row[place] and _is_number(row[place]) for row in typical for place in numeric)
    return Shape(separator, "," if commas else ".", start, lines[:header], columns)


def _is_number(cell: str) -> bool:
    return len(cell) < 50 and bool(_NUMBER.fullmatch(cell))


def _split(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    if separator == " ":
        cells = _WORD.findall(line.lstrip("# "))
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip().strip("'\"") for cell in cells]


def _separator(lines: list[str]) -> str:
    """The one that leaves the largest share of numbers."""
    text = "\n".join(lines)
    # No integer is written "-0" or "05", so this is one column with decimal commas.
    if all(re.fullmatch(r"-?\d+(,\d+)?", line.strip()) for line in lines) and re.search(r"-0,|,0\d", text):
        return ";"

    def share(separator: str) -> float:
        cells = [cell for line in lines for cell in _split(line, separator) if cell]
        return sum(map(_is_number, cells)) / max(len(cells), 1)

    return max((separator for separator in SEPARATORS if separator in text), key=share, default=";")


def _first_sample(rows: Rows, numeric: list[int]) -> int:
    def is_sample(row: list[str]) -> bool:
        if not numeric or len(row) <= numeric[-1]:
            return False
        cells = [row[place] for place in numeric if row[place]]
        words = [cell for cell in cells if not _is_number(cell)]
        return len(cells) > 2 * len(words) and not any(is_lead(split_label(word)[0]) for word in words)

    def numbers_the_columns(row: list[str]) -> bool:
        cells = [cell for cell in row if cell]
        return len(cells) > 2 and any(
            cells == [str(first + n) for n in range(len(cells))] for first in (0, 1)
        )

    for index, row in enumerate(rows):
        if is_sample(row):
            return index + numbers_the_columns(row)
    raise UnusableRecordError("not a table of numbers", "its first lines hold no samples")


def _labels(above: Rows, width: int, numeric: list[int]) -> tuple[int, list[tuple[str, str]]]:
    """The header's line, and each column's name and unit. Without a header, all lines above are titles."""
    filled = [(index, row) for index, row in enumerate(above) if re.search(r"[^\W_]", "".join(row))]
    units: list[str] = []
    if len(filled) > 1 and _holds_units(filled[-1][1], numeric):
        units = [cell.strip("()[]") for cell in filled[-1][1]]
    for index, row in reversed(filled[-3:]):
        if units and index == filled[-1][0]:
            continue
        labels = [split_label(cell) for cell in row]
        count = max(place for place, cell in enumerate(row, 1) if cell)
        leads = sum(is_lead(name) for name, _ in labels)
        if leads > 1 and count == numeric[-1] == width - 1:  # R leaves its row names without a heading.
            labels, count = [("", ""), *labels], count + 1
        fits = (
            numeric[-1] < count <= width
            and not any(map(_is_number, row))
            and ":" not in "".join(n for n, _ in labels)
        )
        if leads > 1 and count <= numeric[-1]:
            raise UnusableRecordError(
                "broken header", f"line {index + 1} names {count} of {numeric[-1] + 1} columns"
            )
        if leads > 1 or (fits and (leads or index >= filled[-1 - bool(units)][0])):
            labels += [("", "")] * (width - len(labels))
            units += [""] * len(labels)
            return index, [(name, unit or below) for (name, unit), below in zip(labels, units, strict=False)]
    return len(above), [("", "")] * width


def _holds_units(row: list[str], numeric: list[int]) -> bool:
    return len(row) > numeric[-1] and 2 * sum(
        bool(scale_of(row[place].strip("()[]"))) for place in numeric
    ) >= len(numeric)
