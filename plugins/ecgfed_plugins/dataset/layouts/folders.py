"""Layouts without a manifest: annotated WFDB records, and a folder for each class."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ecgfed_core.errors import UnusableRecordError
from ecgfed_plugins.dataset.formats import Hints, find_recordings
from ecgfed_plugins.dataset.formats.files import is_annotated
from ecgfed_plugins.dataset.layouts.entry import Entry, record_name


def list_folder(path: Path, root: Path) -> list[Entry]:
    files = find_recordings(path)
    annotated = list(filter(is_annotated, files))
    # A few annotated records inside class folders do not make the labels beats.
    if 2 * len(annotated) > len(files) or any(file.parent == root for file in annotated):
        return [Entry(file, record_name(file, root)) for file in files]
    by_class = defaultdict(list)
    for file in files:
        *folders, _ = file.relative_to(root).parts
        by_class[folders[0] if folders else ""].append(Entry(file, folders[1] if folders[1:] else file.stem))
    # A folder of notes or results is no class. Its files stay, to be listed as left out.
    return [
        replace(entry, label=label)
        for name, entries in by_class.items()
        for label in [name if name and _holds_an_ecg(entries) else ""]
        for entry in entries
    ]


def _holds_an_ecg(entries: list[Entry]) -> bool:
    return any(not isinstance(entry.preview(Hints()), UnusableRecordError) for entry in entries)
