"""Layouts without a manifest: annotated WFDB records, and a folder for each class."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ecgfed_core import UnusableRecordError
from ecgfed_plugins.dataset.formats import ReadOptions, find_recordings
from ecgfed_plugins.dataset.formats.files import TEXT, is_annotated
from ecgfed_plugins.dataset.formats.text import read_text
from ecgfed_plugins.dataset.layouts.listed_file import PREVIEW_SAMPLES, ListedFile, record_name

# A second at 100 Hz. A shorter table of numbers is taken for results, whatever its columns are called.
FEWEST_ROWS = 100


def list_folder(path: Path, root: Path) -> list[ListedFile]:
    files = find_recordings(path)
    annotated = list(filter(is_annotated, files))
    # A few annotated records inside class folders do not make the labels beats.
    if 2 * len(annotated) > len(files) or any(file.parent == root for file in annotated):
        return [ListedFile(file, record_name(file, root), names_patient=False) for file in files]
    by_class = defaultdict(list)
    for file in files:
        *folders, _ = file.relative_to(root).parts
        entry = (
            ListedFile(file, folders[1]) if folders[1:] else ListedFile(file, file.stem, names_patient=False)
        )
        by_class[folders[0] if folders else ""].append(entry)
    # A folder of notes or results is no class. Its files stay, to be listed as left out.
    return [
        replace(entry, label=label)
        for name, entries in by_class.items()
        for label in [name if name and any(may_be_an_ecg(entry.path) for entry in entries) else ""]
        for entry in entries
    ]


def may_be_an_ecg(path: Path) -> bool:
    if isinstance(ListedFile(path, "").preview(ReadOptions()), UnusableRecordError):
        return False
    return path.suffix.lower() not in TEXT or read_text(path, PREVIEW_SAMPLES).signal.shape[1] >= FEWEST_ROWS
