"""Whose each recording under a path is, and what it is labelled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ecgfed_core import EcgfedError
from ecgfed_plugins.dataset.formats.files import is_annotated
from ecgfed_plugins.dataset.layouts.findings import (
    guess_label_columns,
    merge_copies,
    named_columns,
    unknown_columns,
    with_listed_labels,
    with_marked_labels,
)
from ecgfed_plugins.dataset.layouts.folders import list_folder
from ecgfed_plugins.dataset.layouts.listed_file import ListedFile, record_name
from ecgfed_plugins.dataset.layouts.manifest import find_manifest, read_headings, read_manifest


@dataclass(frozen=True)
class Layout:
    """`entries` are in the order of their names. Without `labels`, any labels are beat annotations.

    `guessed` says that the labels are the 0/1 columns of a manifest, and that nobody named them.
    """

    entries: dict[str, ListedFile]
    labels: tuple[str, ...]
    guessed: bool = False
    # Then a label that has no column is unknown, and not absent.
    in_columns: bool = False


@dataclass(frozen=True)
class Wanted:
    """What a run asks of a layout: its kind of target, the 0/1 columns that are labels, and its inputs."""

    targets: str = "class"
    label_columns: Sequence[str] | None = None
    input_fields: Sequence[str] = ()


def read_layout(path: Path, wanted: Wanted | None = None) -> Layout:
    root, wanted = path if path.is_dir() else path.parent, wanted or Wanted()
    columns: list[str] = []
    try:
        manifest = find_manifest(path)
        if wanted.label_columns and not manifest:
            raise EcgfedError(f"dataset.label_columns: {path} has no manifest. Add one, or drop the option.")
        one_class = wanted.targets == "class"
        entries = read_manifest(manifest, one_class) if manifest else list_folder(path, root)
        if wanted.targets not in ("class", "number"):
            if manifest:
                entries, columns = _manifest_findings(manifest, entries, wanted)
            else:
                entries = _folder_findings(entries)
    except OSError as error:
        raise EcgfedError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    found = (name for entry in entries for name in entry.findings or [entry.label])
    labels = tuple(columns or sorted(set(found) - {""}))
    labelled = labels or any(entry.findings is not None or is_annotated(entry.path) for entry in entries)
    if not labelled and wanted.targets in ("class", "labels"):
        raise _no_labels(path, manifest, entries)
    named = dict(sorted({record_name(entry.path, root): entry for entry in entries}.items()))
    return Layout(named, labels, guessed=bool(columns) and not wanted.label_columns, in_columns=bool(columns))


def _folder_findings(entries: list[ListedFile]) -> list[ListedFile]:
    """A file outside the class folders has no findings, rather than none of the labels."""
    merged = with_listed_labels(merge_copies(entries))
    return [entry if entry.label else replace(entry, findings=None) for entry in merged]


def _manifest_findings(
    manifest: Path, entries: list[ListedFile], wanted: Wanted
) -> tuple[list[ListedFile], list[str]]:
    """The entries, and the 0/1 columns if the labels are those."""
    has_labels, headings = read_headings(manifest)
    if wanted.label_columns:
        columns = list(named_columns(wanted.label_columns, headings, manifest))
    elif has_labels:
        return with_listed_labels(entries), []
    elif wanted.targets != "labels" or not (
        columns := guess_label_columns(entries, headings, wanted.input_fields)
    ):
        return entries, []
    if any("\ufffd" in name for name in columns):
        raise EcgfedError(f"{manifest} is not UTF-8. Save the file as 'CSV UTF-8'.")
    marked = list(dict.fromkeys([*columns, *unknown_columns(entries, headings)]))
    return [with_marked_labels(entry, marked, manifest) for entry in entries], columns


def _no_labels(path: Path, manifest: Path | None, entries: list[ListedFile]) -> EcgfedError:
    files = sorted(path.glob("[Mm]anifest.*")) if path.is_dir() else [path]
    if not manifest and (sheets := [file for file in files if file.suffix.lower() in (".xls", ".xlsx")]):
        return EcgfedError(f"{sheets[0]} is an Excel file, which cannot be read. Save it as 'CSV UTF-8'.")
    if not manifest:
        return EcgfedError(
            f"{path} holds no labelled recordings. Put WFDB, EDF or text files in class/patient/ folders, "
            "list them in a manifest.csv (path, patient, label), or give WFDB records .atr files."
        )
    message = f"{manifest} gives no labels, and no record has an .atr file. Add a 'label' column."
    if columns := guess_label_columns(entries, read_headings(manifest)[1], ()):
        message += f' If its 0/1 columns ({", ".join(columns)}) are the labels, set task = "multilabel".'
    return EcgfedError(message)
