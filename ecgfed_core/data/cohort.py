"""All the labelled beats of a dataset, held on disk so that any number of processes can share them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ecgfed_core.contracts import Shape
from ecgfed_core.data.beats import Beats
from ecgfed_core.data.recording import UNLABELLED, Floats, Integers, Source
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.storage import load_arrays, replacing, save_arrays

SIGNAL, INDEX = "signal.f32", "index.safetensors"


class Remark(NamedTuple):
    """What happened to one record. Only `reason` is free of names."""

    record: str
    left_out: bool
    reason: str
    detail: str = ""

    @classmethod
    def leaving_out(cls, record: str, error: UnusableRecordError) -> "Remark":
        return cls(record, True, error.reason, error.detail)


@dataclass(frozen=True)
class Entry:
    """A record on its way into a cohort. `likeness` is equal for records that hold the same signal."""

    source: Source
    beats: Beats
    missed: Integers
    likeness: str


@dataclass(frozen=True)
class Cohort:
    """Arrays have a row per beat; `templates`, `missed` (by class) and `record_*` have one per record."""

    folder: Path
    shape: Shape
    fingerprint: str
    remarks: list[Remark]
    record_names: list[str]
    record_patients: list[str]
    record_sites: list[str]
    record_likenesses: list[str]
    templates: Floats
    missed: Integers
    signal: Floats
    rr: Floats
    rr_means: Floats
    pattern: Floats
    labels: Integers
    samples: Integers
    records: Integers

    @cached_property
    def patients(self) -> Integers:
        """Each beat's patient, as a number."""
        return np.unique(self.record_patients, return_inverse=True)[1].astype(np.int64)[self.records]

    @classmethod
    def open(cls, folder: Path) -> "Cohort":
        arrays, facts = load_arrays(folder / INDEX)
        shape = Shape(**facts.pop("shape"))
        size = (len(arrays["labels"]), len(shape.leads), shape.samples)
        if (folder / SIGNAL).stat().st_size != 4 * np.prod(size):
            raise EcgfedError(f"{folder / SIGNAL} is damaged. Run `ecgfed cache --clear`.")
        signal = np.asarray(np.memmap(folder / SIGNAL, np.float32, "r", shape=size))
        facts.update(arrays, remarks=[Remark(*remark) for remark in facts["remarks"]])
        return cls(folder, shape, signal=signal, **facts)


def write_cohort(
    folder: Path,
    shape: Shape,
    entries: Iterable[Entry],
    fingerprint: str,
    remarks: list[Remark],
    patient_of: Callable[[Source], str] = lambda source: source.patient,
) -> None:
    """Store recordings one at a time, so that memory does not grow with the dataset's signals.

    `entries` must yield at least once, and may add to `remarks`; `patient_of` is asked after the last. The
    index is written last: it marks the cohort as whole.
    """
    sources, likenesses, rows = [], [], []
    with replacing(folder / SIGNAL) as file:
        for number, entry in enumerate(entries):
            beats = entry.beats.only(entry.beats.labels != UNLABELLED)
            file.write(np.ascontiguousarray(beats.signal, np.float32).data)
            sources.append(entry.source)
            likenesses.append(entry.likeness)
            row: dict[str, Any] = {
                name: getattr(beats, name) for name in ("rr", "rr_means", "pattern", "labels", "samples")
            }
            row["records"] = np.full(len(beats.labels), number)
            row["templates"] = entry.beats.templates
            row["missed"] = np.bincount(entry.missed, minlength=len(shape.classes))[None]
            rows.append(row)
    facts = {
        "shape": shape.model_dump(),
        "fingerprint": fingerprint,
        "remarks": remarks,
        "record_names": [source.name for source in sources],
        "record_patients": list(map(patient_of, sources)),
        "record_likenesses": likenesses,
        "record_sites": [source.site for source in sources],
    }
    save_arrays(
        folder / INDEX, {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}, facts
    )
