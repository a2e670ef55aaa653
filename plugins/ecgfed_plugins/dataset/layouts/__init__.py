"""Whose each recording under a path is, and what it is labelled."""

from dataclasses import dataclass
from pathlib import Path

from ecgfed_core import EcgfedError
from ecgfed_plugins.dataset.formats.files import is_annotated
from ecgfed_plugins.dataset.layouts.folders import list_folder
from ecgfed_plugins.dataset.layouts.listed_file import ListedFile, record_name
from ecgfed_plugins.dataset.layouts.manifest import find_manifest, read_manifest


@dataclass(frozen=True)
class Layout:
    """`entries` are in the order of their names. Without `labels`, the labels are beat annotations."""

    entries: dict[str, ListedFile]
    labels: tuple[str, ...]


def read_layout(path: Path) -> Layout:
    root = path if path.is_dir() else path.parent
    try:
        manifest = find_manifest(path)
        entries = read_manifest(manifest) if manifest else list_folder(path, root)
    except OSError as error:
        raise EcgfedError(f"{error.filename or path} cannot be read: {error.strerror}.") from None
    labels = tuple(sorted({entry.label for entry in entries} - {""}))
    if not labels and not any(is_annotated(entry.path) for entry in entries):
        if manifest:
            raise EcgfedError(
                f"{manifest} gives no labels, and no record has an .atr file. Add a 'label' column."
            )
        raise EcgfedError(
            f"{path} holds no labelled recordings. Put WFDB, EDF or text files in class/patient/ folders, "
            "list them in a manifest.csv (path, patient, label), or give WFDB records .atr files."
        )
    return Layout(dict(sorted({record_name(entry.path, root): entry for entry in entries}.items())), labels)
