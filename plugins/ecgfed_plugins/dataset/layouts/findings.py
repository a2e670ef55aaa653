"""Several labels for a recording: in one cell or folder name, in copies of a file, or in 0/1 columns."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ecgfed_core import EcgfedError, did_you_mean
from ecgfed_plugins.dataset.formats import fingerprint
from ecgfed_plugins.dataset.layouts.listed_file import ListedFile
from ecgfed_plugins.dataset.layouts.manifest import Spellings

_SEPARATOR = re.compile(r"[;,|]")
_WHOLE_NUMBER = re.compile(r"(\d+)\.0+")
_MARKS: dict[str, bool | None] = {
    **dict.fromkeys(("1", "true", "yes", "y", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("0", "false", "no", "n", "falsch", "faux", "falso"), False),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-")),
}
NEVER_LABELS = ("age", "sex", "gender", "male", "female")


def with_listed_labels(entries: Sequence[ListedFile]) -> list[ListedFile]:
    """With the labels that each one's `label` lists as its findings."""
    spellings = Spellings()
    listed = {
        text: [spellings.first("label", name) for name in _names(text)]
        for text in dict.fromkeys(entry.label for entry in entries)
    }
    return [_with_findings(entry, dict.fromkeys(listed[entry.label], True)) for entry in entries]


def merge_copies(entries: Sequence[ListedFile]) -> list[ListedFile]:
    """A patient's file that is in several class folders is one record, with the label of each."""
    namesakes = defaultdict(list)
    for entry in entries:
        namesakes[entry.patient, entry.path.name].append(entry)
    copies = defaultdict(list)
    for key, group in namesakes.items():
        for entry in group:
            copies[key, fingerprint(entry.path) if group[1:] else ""].append(entry)
    return [
        replace(group[0], label=";".join(entry.label for entry in group if entry.label))
        for group in copies.values()
    ]


def guess_label_columns(
    entries: Sequence[ListedFile], headings: Sequence[str], inputs: Collection[str]
) -> list[str]:
    """Those that are mostly 0 or 1, so that a slip in one is an error later, and does not make it a field."""

    def is_marked(column: str) -> bool:
        cells = [_plain(entry.fields[column]) for entry in entries]
        marks = sum(_MARKS.get(cell) is not None for cell in cells)
        return marks > sum(cell not in _MARKS for cell in cells)

    fields = {*NEVER_LABELS, *map(str.casefold, inputs)}
    return [name for name in headings if name.casefold() not in fields and is_marked(name.casefold())]


def unknown_columns(entries: Sequence[ListedFile], headings: Sequence[str]) -> Iterator[str]:
    """Those that nobody filled in. One may be a label of the run, and must not read as absent."""
    for name in (name for name in headings if name.casefold() not in NEVER_LABELS):
        if all(_MARKS.get(_plain(entry.fields[name.casefold()]), False) is None for entry in entries):
            yield name


def named_columns(names: Sequence[str], headings: Sequence[str], manifest: Path) -> Iterator[str]:
    """As the manifest spells them."""
    spelt = {heading.casefold(): heading for heading in headings}
    for name in dict.fromkeys(names):
        if name.casefold() not in spelt:
            raise EcgfedError(
                f"dataset.label_columns: {manifest} has no column '{name}'. {did_you_mean(name, headings)}"
            )
        yield spelt[name.casefold()]


def with_marked_labels(entry: ListedFile, columns: Sequence[str], manifest: Path) -> ListedFile:
    """With those columns as findings and not as fields."""
    fields, findings = dict(entry.fields), {}
    for name in columns:
        cell = fields.pop(name.casefold())
        if (mark := _plain(cell)) not in _MARKS:
            raise EcgfedError(
                f"{manifest}, line {entry.line} has '{cell[:40]}' under {name}. Write 1, 0, or nothing "
                "if it is unknown. If that is no label, name those that are in dataset.label_columns."
            )
        findings[name] = _MARKS[mark]
    return _with_findings(replace(entry, fields=fields), findings)


def _with_findings(entry: ListedFile, findings: Mapping[str, bool | None]) -> ListedFile:
    return replace(
        entry, findings=findings, label=";".join(sorted(name for name in findings if findings[name]))
    )


def _names(text: str) -> list[str]:
    """Also of a list as Python prints it."""
    pieces = _SEPARATOR.split(text[1:-1] if text[:1] + text[-1:] == "[]" else text)
    return [_whole(name) for piece in pieces if (name := piece.strip().strip("'\"").strip())]


def _plain(cell: str) -> str:
    return _whole(cell.casefold())


def _whole(text: str) -> str:
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(text)) else text
