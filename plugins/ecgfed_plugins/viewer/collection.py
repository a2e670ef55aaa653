"""Every recording at a path, read as a run with `--data PATH` would read it."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ecgfed_core import Catalog, EcgfedError
from ecgfed_core.contracts import Dataset
from ecgfed_core.data.recording import Annotations, Recording, Source
from ecgfed_core.errors import UnusableRecordError
from ecgfed_core.observer import Observer
from ecgfed_core.runfile import dataset_for
from ecgfed_core.validation import configure
from ecgfed_plugins.dataset.formats import Hints, NeedsOptionError, read_recording
from ecgfed_plugins.dataset.formats.files import is_annotated
from ecgfed_plugins.dataset.formats.units import given_scale
from ecgfed_plugins.dataset.layouts import Layout
from ecgfed_plugins.dataset.layouts.entry import Entry, record_name
from ecgfed_plugins.dataset.layouts.folders import list_folder
from ecgfed_plugins.dataset.layouts.manifest import find_manifest, read_manifest
from ecgfed_plugins.dataset.layouts.survey import survey_leads


@dataclass(frozen=True)
class Reading:
    """`marks` are there even where a run ignores them. `refusal` is why its dataset would not take it."""

    recording: Recording
    marks: Annotations | None
    refusal: UnusableRecordError | None = None


class Collection:
    """Files that no dataset would take, such as unlabelled ones, are read all the same."""

    def __init__(self, path: Path, hints: Hints, catalog: Catalog, skip: Path) -> None:
        if hints.units is not None:
            given_scale(hints.units)
        self.path, self._hints = Path(os.path.abspath(path)), hints  # noqa: PTH100
        self._entries = _list_entries(self.path, skip.resolve())
        self._dataset, self._sources = _find_dataset(self.path, hints, catalog)
        self._labelled = len({entry.label for entry in self._entries.values()} - {""}) > 1
        # As in a table of predictions: without the suffix, unless only that tells two apart.
        stems = {key: key.removesuffix(entry.path.suffix) for key, entry in self._entries.items()}
        uses = Counter([*stems.values(), *(key for key in stems if key != stems[key])])
        self.names = {stem if uses[stem] == 1 else key: key for key, stem in stems.items()}

    def label(self, name: str) -> str:
        return self._entries[self.names[name]].label if self._labelled else ""

    def default_leads(self) -> tuple[str, ...]:
        if self._dataset:
            return self._dataset.default_leads()
        with suppress(EcgfedError):
            return survey_leads(self.path, Layout(self._entries, ()), self._hints)
        # A run would stop at the files that need an option. The rest can still be judged.
        readable = {k: e for k, e in self._entries.items() if isinstance(e.preview(self._hints), Recording)}
        return survey_leads(self.path, Layout(readable, ()), self._hints) if readable else ()

    def read(self, name: str) -> Reading:
        """Raises `UnusableRecordError` where there is nothing to draw."""
        key, refusal = self.names[name], None
        file = self._entries[key].path
        if self._dataset and key in self._sources:
            try:
                recording = self._dataset.read(self._sources[key])
            except UnusableRecordError as error:
                refusal = error
            except EcgfedError:
                pass  # Reading the file itself gives the cause.
            else:
                ignored = recording.annotations is None and is_annotated(file)
                return Reading(recording, (self._read_file(file) if ignored else recording).annotations)
        recording = self._read_file(file)
        return Reading(recording, recording.annotations, refusal)

    def _read_file(self, file: Path) -> Recording:
        try:
            return read_recording(file, self._hints)
        except NeedsOptionError as error:
            problem = error.problem.replace(str(file), "it")
            raise UnusableRecordError(f"needs --{error.option}", problem.rstrip(".")) from None


def _list_entries(path: Path, skip: Path) -> dict[str, Entry]:
    root, manifest = path if path.is_dir() else path.parent, find_manifest(path)
    entries = read_manifest(manifest) if manifest else list_folder(path, root)
    named = {record_name(entry.path, root): entry for entry in entries if entry.path.resolve() != skip}
    if not named:
        raise EcgfedError(f"{path} holds no recording. Give WFDB, EDF or text files, or a folder of them.")
    return dict(sorted(named.items()))


def _find_dataset(path: Path, hints: Hints, catalog: Catalog) -> tuple[Dataset | None, dict[str, Source]]:
    """What `--data PATH` would choose, and its sources, if a run could start on it."""
    with suppress(EcgfedError):
        spec = dataset_for(str(path), catalog)
        if spec["name"] == "folder":
            spec |= asdict(hints) | {"leads": list(hints.leads) if hints.leads else None}
        dataset = configure("dataset", spec, catalog, [])
        if isinstance(dataset, Dataset) and len(dataset.classes()) > 1:
            return dataset, {source.name: source for source in dataset.sources(Observer())}
    return None, {}
