"""New recordings, labelled with the preprocessing that a run stored."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ecgfed_core import Catalog, EcgfedError
from ecgfed_core.api import check_installed
from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import ANNOTATIONS, Segmenter
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.leads import lead_name
from ecgfed_core.data.prepare import Prepared, prepare
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.errors import UnusableRecordError
from ecgfed_core.learning.trained import TrainedModel
from ecgfed_core.observer import Observer
from ecgfed_core.predictions import pool_beats
from ecgfed_core.storage import write_csv
from ecgfed_plugins.dataset.aami import CLASSES
from ecgfed_plugins.dataset.formats import Hints, NeedsOptionError, find_recordings, read_recording
from ecgfed_plugins.inference import NOTICE

DETECTOR = "qrs"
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
    remarks: list[str]


@dataclass(frozen=True)
class Unusable:
    record: str
    reason: str


def predict(
    model: TrainedModel,
    paths: Iterable[str | Path],
    *,
    hints: Hints | None = None,
    lead: str | None = None,
    skip: Path | None = None,
    observer: Observer | None = None,
) -> Iterator[Labelled | Unusable]:
    """An answer for each recording under `paths`. `lead` stands in where a record lacks the model's."""
    config, observer = _with_detector(model.config), observer or Observer()
    if lead and len(model.shape.leads) > 1:
        raise EcgfedError(
            f"--lead is for a model of one lead, and this one has {len(model.shape.leads)}. Remove it."
        )
    files = _name_records([Path(path) for path in paths], skip)
    for done, (file, record) in enumerate(files.items(), 1):
        try:
            prepared, rate = _prepare_file(file, config, hints, lead)
        except UnusableRecordError as error:
            yield Unusable(record, str(error))
        except NeedsOptionError as error:
            yield Unusable(record, f"{error.problem}. Give --{error.option}")
        else:
            beats = prepared.beats
            probabilities = model.probabilities(Examples(beats, slice(None), config.model.inputs())).numpy()
            samples: Integers | None = np.rint(beats.samples * (rate / config.rate)).astype(np.int64)
            if model.shape.unit == "record":
                probabilities, samples = (
                    np.exp(pool_beats(np.log(probabilities + 1e-30), beats.records)),
                    None,
                )
            found = (config.segmenter.name, prepared.found_on)
            yield Labelled(record, probabilities, samples, rate, prepared.leads, *found, prepared.remarks)
        observer.progress("Predicting", done, len(files))


def _prepare_file(
    file: Path, config: RunConfig, hints: Hints | None, lead: str | None
) -> tuple[Prepared, float]:
    stand_ins = {config.lead_names[0]: lead_name(lead)} if lead else {}
    recording = replace(read_recording(file, hints), annotations=None, stand_ins=stand_ins)
    return prepare(recording, config), recording.rate


def _with_detector(config: RunConfig) -> RunConfig:
    """A model trained from annotations gets the default detector, and keeps its window."""
    if ANNOTATIONS in config.segmenter.needs():
        window = config.segmenter.model_dump(include=set(Segmenter.model_fields))
        config = config.model_copy(update={"segmenter": Catalog().find("segmenter", DETECTOR)(**window)})
    check_installed([config.filter, config.segmenter])
    return config


def _name_records(paths: Sequence[Path], skip: Path | None) -> dict[Path, str]:
    """Each file by its path below the folder given, or by its whole path where that is not unique."""
    names: dict[Path, str] = {}
    for path in paths:
        found = [file for file in find_recordings(path) if skip is None or file.resolve() != skip.resolve()]
        if not found:
            raise EcgfedError(
                f"{path} holds no recording. Give WFDB, EDF or text files, or a folder of them."
            )
        for file in found:
            names[file.resolve()] = (
                file.relative_to(path if path.is_dir() else file.parent).with_suffix("").as_posix()
            )
    uses = Counter(names.values())
    return {file: name if uses[name] == 1 else str(file) for file, name in names.items()}


def check_replaceable(out: Path) -> None:
    """An earlier table of predictions may be replaced; any other file could be a recording."""
    if out.exists() and out.stat().st_size:
        with out.open("rb") as file:
            if not file.read(100).startswith(",".join(COLUMNS).encode()):
                raise EcgfedError(f"{out} exists and is not a table of predictions. Choose another --out.")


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

    *parents, name = (re.sub(r"[^A-Za-z0-9_-]", "_", part) for part in answer.record.split("/"))
    folder = folder.joinpath(*parents)
    folder.mkdir(parents=True, exist_ok=True)
    symbols = [classes[label] for label in answer.probabilities.argmax(1)]
    wfdb.wrann(
        name,
        ANNOTATOR,
        np.r_[1, answer.samples].clip(1),
        symbol=['"', *symbols],
        aux_note=[NOTICE, *[""] * len(symbols)],
        fs=answer.rate,
        write_dir=str(folder),
    )
