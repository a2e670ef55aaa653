"""A table with a row for each recording: path, patient, label, site, and any other fields."""

import codecs
import csv
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from ecgfed_core import EcgfedError
from ecgfed_plugins.dataset.formats.files import TEXT, main_file, open_text
from ecgfed_plugins.dataset.layouts.listed_file import ListedFile
from ecgfed_plugins.shared.fields import BLANK, WORDS
from ecgfed_plugins.shared.labels import SEVERAL_LABELS

COLUMNS = ("path", "patient", "label", "site")
_SYNONYMS = {"file": "path", "filename": "path", "filepath": "path", "patientid": "patient", "class": "label"}
TITLE_LINES = 20
MAX_LINE = 10_000
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.I)
_FULL_WIDTH = str.maketrans({chr(ord(sign) + 0xFEE0): sign for sign in "0123456789+-.,"})
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    columns: list[str]
    headings: list[str]

    @property
    def fields(self) -> list[tuple[int, str]]:
        """The place and heading of every other column."""
        pairs = enumerate(zip(self.columns, self.headings, strict=True))
        return [(place, heading) for place, (column, heading) in pairs if heading and column not in COLUMNS]


class Spellings:
    """Under the first spelling, "Normal" and "normal." are one class, and "p1" and "P1" one patient."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], str] = {}

    def first(self, column: str, name: str) -> str:
        gist = normalize("NFKC", name).casefold().rstrip(".") or name
        return self._first.setdefault((column, gist), normalize("NFC", name))


def find_manifest(path: Path) -> Path | None:
    """The manifest that a path is, or that the folder at it holds."""
    if path.is_dir():
        return next(
            iter(sorted(file for file in path.iterdir() if file.name.lower() == "manifest.csv")), None
        )
    if path.suffix.lower() in TEXT and path.is_file() and (path.stem.lower() == "manifest" or _header(path)):
        return path
    return None


def read_headings(path: Path) -> tuple[bool, list[str]]:
    """Whether a manifest has a column of labels, and the headings of its fields."""
    header = _header(path)
    assert header
    return "label" in header.columns, list({name.casefold(): name for _, name in header.fields}.values())


def read_manifest(path: Path, one_class: bool = False) -> list[ListedFile]:
    """An entry for each file. The labels of its rows are joined by ";", unless it must have `one_class`."""
    entries: dict[Path, ListedFile] = {}
    sites: dict[str, str] = {}
    spellings = Spellings()
    for line, row, fields in _rows(path, one_class):
        where = f"{path}, line {line}"
        if missing := [column for column in ("path", "patient") if not row[column]]:
            raise EcgfedError(f"{where} has no {missing[0]}. Fill it in, or remove the row.")
        if any("\ufffd" in cell for cell in row.values()):
            raise EcgfedError(f"{where} is not UTF-8. Save the file as 'CSV UTF-8'.")
        if odd := [column for column in COLUMNS if re.search(r"[\x00-\x1f]", row[column])]:
            raise EcgfedError(
                f"{where} has a line break or control character in the {odd[0]} {row[odd[0]][:40]!r}. "
                "Remove it, or close the quote that is open."
            )
        patient, label, site = (spellings.first(key, row[key]) for key in COLUMNS[1:])
        file = os.path.normpath(path.parent / row["path"].replace("\\", "/"))
        entry = ListedFile(main_file(Path(file)), patient, label, site, fields=fields, line=line)
        earlier = entries.setdefault(entry.path, entry)
        if one_class and label and earlier.label not in ("", label):
            raise EcgfedError(
                f"{where} lists {row['path']} again, as '{label}' after '{earlier.label}'. {SEVERAL_LABELS}"
            )
        if (earlier.patient, earlier.site) != (patient, site) or (one_class and earlier.label != label):
            raise EcgfedError(f"{where} lists {row['path']} again, with other values. Keep one of the rows.")
        if earlier is not entry:
            both = {name: _agreed(earlier.fields[name], cell) for name, cell in fields.items()}
            entries[entry.path] = replace(earlier, label=_joined(earlier.label, label), fields=both)
        if sites.setdefault(patient, site) != site:
            raise EcgfedError(
                f"{where} has patient '{patient}' at '{site}', and an earlier row at '{sites[patient]}'. "
                "Give a person one site, and each person their own id."
            )
    if not entries:
        raise EcgfedError(f"{path} has no rows. Add one for each recording.")
    return list(entries.values())


def _joined(first: str, second: str) -> str:
    return ";".join(dict.fromkeys(filter(None, (first, second))))


def _agreed(first: str, second: str) -> str:
    """Two values of one field are no number, so a run that needs the field leaves the record out."""
    if first.casefold() in BLANK:
        return second or first
    return first if second.casefold() in BLANK or _meaning(first) == _meaning(second) else f"{first};{second}"


def _meaning(cell: str) -> str | float:
    try:
        return float(cell)
    except ValueError:
        return WORDS.get(cell.casefold(), cell.casefold())


def _header(path: Path, one_class: bool = False) -> _Header | None:
    """The first line with two of the columns. Of `label` and `labels`, it takes the one that suits."""
    with open_text(path) as file:
        lines = [file.readline(MAX_LINE) for _ in range(TITLE_LINES)]
    for number, line in enumerate(lines, 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
            synonyms = {other: column for other, column in _SYNONYMS.items() if column not in names}
            names = [synonyms.get(name, name) for name in names]
            if "labels" in names and not (one_class and "label" in names):
                names = [{"labels": "label", "label": ""}.get(name, name) for name in names]
            if len(set(names) & set(COLUMNS)) > 1:
                return _Header(number, separator, names, [normalize("NFC", cell.strip()) for cell in cells])
    return None


def _rows(path: Path, one_class: bool) -> Iterator[tuple[int, dict[str, str], Mapping[str, str]]]:
    """The line, the columns and the fields of each row."""
    with path.open("rb") as raw:
        if raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise EcgfedError(f"{path} is not UTF-8. Save the file as 'CSV UTF-8'.")
    header = _header(path, one_class)
    for column in COLUMNS:
        count = header.columns.count(column) if header else 0
        if count > 1 or (not count and column in ("path", "patient")):
            raise EcgfedError(
                f"{path} has {count or 'no'} '{column}' column{'s' * bool(count)}. "
                "Save it as UTF-8 CSV with the header path,patient,label and, if you like, site."
            )
    assert header
    others = [(place, heading.casefold()) for place, heading in header.fields]
    with open_text(path) as file:
        reader = csv.reader(
            islice(file, header.line, None), delimiter=header.separator, skipinitialspace=True
        )
        try:
            for cells in reader:
                line, cells = header.line + reader.line_num, [cell.strip() for cell in cells]
                if any(cells[len(header.columns) :]):
                    raise EcgfedError(
                        f"{path}, line {line} has more cells than the header. Quote any with a separator."
                    )
                named = dict(zip(header.columns, cells, strict=False))
                row = {column: named.get(column, "") for column in COLUMNS}
                fields: dict[str, str] = {}
                for place, name in others:
                    cell = _with_point("".join(cells[place : place + 1]), header.separator)
                    fields[name] = _agreed(fields.get(name, ""), cell)
                if any(row.values()):
                    yield line, row, fields
        except csv.Error as error:
            raise EcgfedError(
                f"{path}, line {header.line + reader.line_num}: {error}. Check its quotes."
            ) from None


def _with_point(cell: str, separator: str) -> str:
    """Excel writes decimal commas beside semicolons. Elsewhere "1,234" could be either, and stays text."""
    cell = cell.translate(_FULL_WIDTH)
    decimal = _DECIMAL_COMMA.fullmatch(cell) and (separator == ";" or not _THOUSANDS.fullmatch(cell))
    return cell.replace(",", ".") if decimal else cell


def has_manifest(folder: Path) -> bool:
    """Whether the user has said what a folder holds, which outranks whatever it looks like."""
    return folder.is_dir() and find_manifest(folder) is not None
