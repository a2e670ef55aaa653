"""All the labelled beats of a dataset, held on disk so that any number of processes can share them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ecgfed_core.contracts import Shape
from ecgfed_core.data.beats import Beats
from ecgfed_core.data.recording import UNLABELLED, Floats, Integers, Source
from ecgfed_core.errors import EcgfedError
from ecgfed_core.storage import load_arrays, replacing, save_arrays

SIGNAL, INDEX = "signal.f32", "index.safetensors"


@dataclass(frozen=True)
class Cohort:
    """Arrays have a row per beat, except `templates`, `record_names` and `record_patients`."""

    folder: Path
    shape: Shape
    fingerprint: str
    notes: list[str]
    record_names: list[str]
    record_patients: list[str]
    templates: Floats
    signal: Floats
    rr: Floats
    rr_means: Floats
    labels: Integers
    samples: Integers
    records: Integers

    @property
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
        facts.update(arrays)
        return cls(folder, shape, signal=signal, **facts)


def write_cohort(
    folder: Path, cut: Iterable[tuple[Source, Shape, Beats]], fingerprint: str, notes: list[str]
) -> None:
    """Store recordings one at a time, so that memory does not grow with the dataset's signals.

    `cut` must yield at least once, and may add to `notes`. The index is written last: it marks the
    cohort as whole.
    """
    sources, rows = [], []
    with replacing(folder / SIGNAL) as file:
        for number, (source, shape, beats) in enumerate(cut):  # noqa: B007
            keep = beats.labels != UNLABELLED
            file.write(beats.signal[keep].astype(np.float32, copy=False).tobytes())
            sources.append(source)
            rows.append(
                {name: getattr(beats, name)[keep] for name in ("rr", "rr_means", "labels", "samples")}
                | {"records": np.full(keep.sum(), number), "templates": np.median(beats.signal, 0)[None]}
            )
    facts = {
        "shape": shape.model_dump(),
        "fingerprint": fingerprint,
        "notes": notes,
        "record_names": [source.name for source in sources],
        "record_patients": [source.patient for source in sources],
    }
    save_arrays(
        folder / INDEX, {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}, facts
    )
