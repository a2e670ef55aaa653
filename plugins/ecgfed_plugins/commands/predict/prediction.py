"""New recordings, labelled with the preprocessing that a run stored."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ecgfed_core import (
    Catalog,
    EcgfedError,
    Examples,
    NotFiniteError,
    Observer,
    RunConfig,
    TrainedModel,
    UnusableRecordError,
    check_installed,
    write_csv,
    write_file,
)
from ecgfed_core.config.registry import Registry
from ecgfed_core.contracts import ANNOTATIONS, Floats, Integers, Segmenter, lead_name
from ecgfed_plugins.dataset.aami import CLASSES
from ecgfed_plugins.dataset.formats import NeedsOptionError, ReadOptions, find_recordings, read_recording
from ecgfed_plugins.dataset.layouts.manifest import find_manifest, read_manifest
from ecgfed_plugins.dataset.lookahead import map_ahead
from ecgfed_plugins.shared.notice import NOTICE
from ecgfed_plugins.shared.scores.tally import pool_beats
from ecgfed_plugins.shared.signal.prepare import Prepared, prepare

COLUMNS = ["record", "sample", "seconds", "label"]
ANNOTATOR = "ecgfed"


@dataclass(frozen=True)
class Labelled:
    """`samples` are R peaks at the record's own `rate`; None where the whole record gets one label."""

    record: str
    probabilities: Floats
    samples: Integers | None
    rate: float
    leads: tuple[str, ...]
    detector: str
    detector_leads: tuple[str, ...]
    notes: list[str]


@dataclass(frozen=True)
class Unusable:
    record: str
    reason: str


@dataclass(frozen=True)
class Read:
    """`rate` is the record's own, and `length` the samples that were read at it."""

    record: str
    prepared: Prepared
    rate: float
    length: int


class Reader:
    """Cuts new recordings into beats as a model's run did."""

    def __init__(self, model: TrainedModel, read_options: ReadOptions | None, lead: str | None) -> None:
        self.config, self._read_options, leads = with_detector(model.config), read_options, model.shape.leads
        self._stand_ins: dict[str, str] = {}
        for pair in lead.split(",") if lead else ():
            wanted, _, taken = pair.rpartition("=")
            own = lead_name(wanted) if wanted else ",".join(leads)
            if own not in leads:
                raise EcgfedError(f"--lead {pair}: name one of the model's leads, as in {leads[-1]}={taken}.")
            self._stand_ins[own] = lead_name(taken)

    def read(self, file: Path, record: str, limit: int | None = None) -> Read | Unusable:
        try:
            recording = read_recording(file, self._read_options, limit=limit)
            prepared = prepare(replace(recording, annotations=None, stand_ins=self._stand_ins), self.config)
        except UnusableRecordError as error:
            return Unusable(record, str(error))
        except NeedsOptionError as error:
            return Unusable(record, f"{error.problem} Give --{error.option}")
        return Read(record, prepared, recording.rate, recording.signal.shape[1])


def predict(
    model: TrainedModel,
    paths: str | Path | Iterable[str | Path],
    *,
    read_options: ReadOptions | None = None,
    lead: str | None = None,
    skip: Path | None = None,
    observer: Observer | None = None,
) -> Iterator[Labelled | Unusable]:
    """An answer for each recording under `paths`. `lead` stands in where a record lacks the model's."""
    observer, reader = observer or Observer(), Reader(model, read_options, lead)
    files = name_records(paths, skip)
    for done, read in enumerate(map_ahead(lambda file: reader.read(file, files[file]), files), 1):
        yield read if isinstance(read, Unusable) else _label(model, read, reader.config.segmenter.name)
        observer.progress("Predicting", done, len(files))


def _label(model: TrainedModel, read: Read, detector: str) -> Labelled | Unusable:
    prepared, beats = read.prepared, read.prepared.beats
    try:
        probabilities = model.probabilities(Examples(beats, slice(None), model.config.model.inputs())).numpy()
    except NotFiniteError:
        return Unusable(read.record, "the model's outputs for it are not finite")
    samples: Integers | None = np.rint(beats.samples * (read.rate / model.shape.rate)).astype(np.int64)
    if model.shape.unit == "record":
        probabilities, samples = np.exp(pool_beats(np.log(probabilities + 1e-30), beats.records)), None
    found = (detector, prepared.found_on)
    return Labelled(read.record, probabilities, samples, read.rate, prepared.leads, *found, prepared.notes)


def with_detector(config: RunConfig) -> RunConfig:
    """A model trained from annotations gets the default detector, and keeps its window."""
    if ANNOTATIONS in config.segmenter.needs():
        window = config.segmenter.model_dump(include=set(Segmenter.model_fields))
        detector = Catalog().find("segmenter", Registry.load().detector)
        config = config.model_copy(update={"segmenter": detector(**window)})
    check_installed([config.filter, config.segmenter])
    return config


def name_records(paths: str | Path | Iterable[str | Path], skip: Path | None = None) -> dict[Path, str]:
    """Each file by its path below the folder given, or by its whole path where that is not unique."""
    names: dict[Path, str] = {}
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        listed = (
            [entry.path for entry in read_manifest(path)] if path.is_file() and find_manifest(path) else None
        )
        found = [
            file
            for file in listed or find_recordings(path)
            if skip is None or file.resolve() != skip.resolve()
        ]
        if not found:
            raise EcgfedError(
                f"{path} holds no recording. Give WFDB, EDF or text files, or a folder of them."
            )
        for file in found:
            root = path if path.is_dir() else path.parent
            names[file.resolve()] = Path(os.path.relpath(file, root)).with_suffix("").as_posix()
    uses = Counter(names.values())
    return {file: name if uses[name] == 1 else str(file) for file, name in names.items()}


def write_table(out: Path, answers: Iterable[Labelled | Unusable], classes: Sequence[str]) -> None:
    heading = [
        *COLUMNS,
        *(f"p_{name}" for name in classes),
        "leads",
        "detector",
        "detector_leads",
        "reason",
        "notice",
    ]

    def rows() -> Iterator[Sequence[object]]:
        yield heading
        for answer in answers:
            if isinstance(answer, Unusable):
                yield [answer.record, *[None] * (len(heading) - 3), answer.reason, NOTICE]
                continue
            facts = [" ".join(answer.leads), answer.detector, " ".join(answer.detector_leads), None, NOTICE]
            samples = [None] if answer.samples is None else answer.samples.tolist()
            for sample, row in zip(samples, answer.probabilities.tolist(), strict=True):
                seconds = None if sample is None else f"{sample / answer.rate:.3f}"
                yield [answer.record, sample, seconds, classes[row.index(max(row))], *row, *facts]

    write_csv(out, rows())


def check_annotatable(model: TrainedModel) -> None:
    if model.shape.unit != "beat" or not set(model.shape.classes) <= set(CLASSES):
        raise EcgfedError(f"--annotations needs a model of the beat classes {', '.join(CLASSES)}. Remove it.")


def write_annotations(folder: Path, answer: Labelled, classes: Sequence[str]) -> None:
    """The AAMI classes' names are WFDB symbols too. A leading comment carries the notice."""
    import wfdb

    symbols = [classes[label] for label in answer.probabilities.argmax(1)]
    # wfdb allows few characters in a name, and records whose names differ only in others must stay apart.
    with tempfile.TemporaryDirectory() as scratch:
        samples, notes = np.r_[1, answer.samples].clip(1), [NOTICE, *[""] * len(symbols)]
        wfdb.wrann(
            "r", ANNOTATOR, samples, ['"', *symbols], aux_note=notes, fs=answer.rate, write_dir=scratch
        )
        name = Path(f"{answer.record}.{ANNOTATOR}")
        write_file(folder / name.relative_to(name.anchor), Path(scratch, f"r.{ANNOTATOR}").read_bytes())
