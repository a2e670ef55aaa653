"""New recordings, turned into examples as a model's run turned its own."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ecgfed_core import (
    Catalog,
    EcgfedError,
    Observer,
    RunConfig,
    RunFile,
    TrainedModel,
    UnusableRecordError,
    check_installed,
)
from ecgfed_core.contracts import ANNOTATIONS, RecordExamples, Segmenter, lead_name
from ecgfed_plugins.dataset.formats import NeedsOptionError, ReadOptions, find_recordings, read_recording
from ecgfed_plugins.dataset.layouts.listed_file import ListedFile
from ecgfed_plugins.dataset.layouts.manifest import find_manifest, read_manifest

Paths = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class NewRecord:
    """`row` is its entry in a manifest, whose other columns are its fields."""

    file: Path
    name: str
    row: ListedFile | None = None


@dataclass(frozen=True)
class Read:
    """`rate` is the record's own, and `length` the samples that were read at it."""

    record: str
    examples: RecordExamples
    rate: float
    length: int


@dataclass(frozen=True)
class Unusable:
    record: str
    reason: str


class Reader:
    """`lead` is the text of --lead: what stands in where a record lacks one of the model's leads."""

    def __init__(self, model: TrainedModel, read_options: ReadOptions | None, lead: str | None) -> None:
        self.config, self._read_options, leads = with_detector(model.config), read_options, model.shape.leads
        self._stand_ins: dict[str, str] = {}
        for pair in lead.split(",") if lead else ():
            wanted, _, taken = pair.rpartition("=")
            own = lead_name(wanted) if wanted else ",".join(leads)
            if own not in leads:
                raise EcgfedError(f"--lead {pair}: name one of the model's leads, as in {leads[-1]}={taken}.")
            self._stand_ins[own] = lead_name(taken)

    def read(self, record: NewRecord, limit: int | None = None) -> Read | Unusable:
        try:
            recording = read_recording(record.file, self._read_options, limit=limit)
            recording = record.row.with_fields(recording) if record.row else recording
            recording = replace(recording, annotations=None, stand_ins=self._stand_ins)
            examples = self.config.task.examples(recording, self.config, labelled=False)
        except UnusableRecordError as error:
            return Unusable(record.name, str(error))
        except NeedsOptionError as error:
            return Unusable(record.name, f"{error.problem} Give --{error.option}")
        return Read(record.name, examples, recording.rate, recording.signal.shape[1])


def with_detector(config: RunConfig) -> RunConfig:
    """A model trained from annotations gets the default detector, and keeps its window."""
    if ANNOTATIONS in config.segmenter.needs():
        window = config.segmenter.model_dump(include=set(Segmenter.model_fields))
        detecting = RunFile.of({"segmenter": window}, "the detector", Catalog()).falling_back("segmenter")
        config = config.model_copy(update={"segmenter": detecting.assemble().segmenter})
    check_installed([config.filter, config.segmenter, config.task])
    return config


def find_records(paths: Paths, skip: Path | None = None, observer: Observer | None = None) -> list[NewRecord]:
    """Each file named by its path below the folder given, or by its whole path where that is not unique."""
    records: dict[Path, NewRecord] = {}
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        rows = _manifest_rows(path, observer or Observer())
        files = [row.path for row in rows] if rows and path.is_file() else find_recordings(path)
        found = [file for file in files if not skip or file.resolve() != skip.resolve()]
        if not found:
            raise EcgfedError(
                f"{path} holds no recording. Give WFDB, EDF or text files, or a folder of them."
            )
        root, row_of = path if path.is_dir() else path.parent, {row.path.resolve(): row for row in rows}
        for file in found:
            real, name = file.resolve(), Path(os.path.relpath(file, root)).with_suffix("").as_posix()
            records[real] = NewRecord(real, name, row_of.get(real))
    uses = Counter(record.name for record in records.values())
    return [own if uses[own.name] == 1 else replace(own, name=str(own.file)) for own in records.values()]


def _manifest_rows(path: Path, observer: Observer) -> list[ListedFile]:
    """A folder's manifest only adds fields to its recordings, so a fault in it need not stop them."""
    try:
        return read_manifest(manifest) if (manifest := find_manifest(path)) else []
    except EcgfedError as error:
        if not path.is_dir():
            raise
        observer.note(f"The manifest gives no fields. {error}")
        return []
