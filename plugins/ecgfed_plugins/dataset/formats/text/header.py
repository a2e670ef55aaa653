"""The row that names a table's columns, and the row of units that may follow it."""

import re
from dataclasses import dataclass

from ecgfed_core import UnusableRecordError
from ecgfed_plugins.dataset.formats.channels import is_lead, split_label, split_labels
from ecgfed_plugins.dataset.formats.text.cells import is_number
from ecgfed_plugins.dataset.formats.units import SECONDS, scale_of

ROWS_SEARCHED = 3

_TITLE = re.compile(r"[:,=]|^units?$", re.I)


@dataclass(frozen=True)
class Header:
    """`labels` holds a name and a unit for each column."""

    line: int
    labels: list[tuple[str, str]]


def find_header(above: list[list[str]], used: int, width: int, aligned: bool) -> Header | None:
    """Among the last rows above samples that fill `used` of `width` columns: the one that names most leads.

    Cells that are parted by spaces are not `aligned`: a word too many would shift every name.
    """
    filled = [line for line, row in enumerate(above) if re.search(r"[^\W_]", "".join(row))][-ROWS_SEARCHED:]
    worded = [line for line in filled if line == filled[0] or not _holds_units(above[line])]
    if not worded:
        return None
    leads = {line: _leads_in(above[line]) for line in worded}
    # One lead alone may be a word of a title.
    line = max(
        reversed(worded), key=lambda line: leads[line] * (leads[line] > 1 or _fits(above[line], used, width))
    )
    row, count = above[line], _length(above[line])
    if leads[line] > 1 and count == used - 1:  # R gives its row names no heading.
        row = ["", *row]
    elif leads[line] > 1 and (count < used or (count > width and not aligned)):
        raise UnusableRecordError("broken header", f"line {line + 1} has {count} names for {used} columns")
    elif leads[line] < 2 and not _fits(row, used, width):
        return None
    below = next((above[later] for later in filled if later > line and _holds_units(above[later])), [])
    width = max(width, len(row))
    labels = zip(split_labels(_padded(row, width)), _padded(below, width), strict=False)
    return Header(line, [(name, unit or under.strip("()[]-")) for (name, unit), under in labels])


def _fits(row: list[str], used: int, width: int) -> bool:
    """Titles such as "Age,54" and "Name: Doe" can be as wide as the table."""
    return used <= _length(row) <= width and not any(
        is_number(cell) or _TITLE.search(split_label(cell)[0]) for cell in row
    )


def _length(row: list[str]) -> int:
    return max(place for place, cell in enumerate(row, 1) if cell)


def _leads_in(row: list[str]) -> int:
    return sum(is_lead(split_label(cell)[0]) and not scale_of(cell) for cell in row)


def _holds_units(row: list[str]) -> bool:
    cells = [cell.strip("()[]") for cell in row]
    return not _leads_in(row) and any(scale_of(cell) or cell in SECONDS for cell in cells)


def _padded(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))
