"""From the first lines of a table to their cells."""

import csv
import re

SEPARATORS = ("\t", ";", ",", "|", " ")
TIME_OF_DAY = re.compile(r"(?:(\d{1,4}):)?(\d{1,2}):(\d\d(?:[.,]\d+)?)")
# No number or name is longer, and the patterns that read them stay quick.
MAX_CELL = 100

_NUMBER = re.compile(r"[-+\u2212]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf)", re.I | re.A)
# Between spaces, "Lead II (mV)" is one cell.
_WORD = re.compile(r"""(?:(?:lead|e[ck]g) )*(?:"[^"]*"|'[^']*'|\S+)(?: [(\[][^)\]]{0,20}[)\]])?""", re.I)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def split_line(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    if separator == " ":
        cells = _WORD.findall(line.lstrip("# "))
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip().strip("'\"")[:MAX_CELL] for cell in cells]


def find_separator(lines: list[str]) -> str:
    """The one that leaves the largest share of numbers; ";" for a single column."""
    text = "\n".join(lines)
    # No integer is written "-0" or "05", so this is one column with decimal commas.
    if all(re.fullmatch(r"-?\d+(,\d+)?", line.strip()) for line in lines) and re.search(r"-0,|,0\d", text):
        return ";"

    def share(separator: str) -> float:
        cells = [cell for line in lines for cell in split_line(line, separator) if cell]
        return sum(map(is_number, cells)) / max(len(cells), 1)

    return max((separator for separator in SEPARATORS if separator in text), key=share, default=";")
