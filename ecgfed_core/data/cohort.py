"""All the examples of a dataset, held on disk so that any number of processes can share them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.contracts import RecordExamples, Shape
from ecgfed_core.data.recording import Floats, Integers, Source
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.storage import load_arrays, replacing, save_arrays

INDEX = "index.safetensors"
_OF_RECORD = "input "


class RecordNote(NamedTuple):
    """What happened to one record. Only `reason` is free of names."""

    record: str
    left_out: bool
    reason: str
    detail: str = ""

    @classmethod
    def leaving_out(cls, record: str, error: UnusableRecordError) -> RecordNote:
        return cls(record, True, error.reason, error.detail)


class KeptRecord(NamedTuple):
    """A record on its way into a cohort. `signature` is equal for records that hold the same signal."""

    source: Source
    examples: RecordExamples
    signature: str


@dataclass(frozen=True)
class Cohort:
    """Arrays have a row for each example; `missed` and `record_*` have one for each record."""

    folder: Path
    shape: Shape
    fingerprint: str
    notes: list[RecordNote]
    record_names: list[str]
    record_patients: list[str]
    record_sites: list[str]
    record_signatures: list[str]
    record_inputs: dict[str, Floats]
    missed: Integers
    inputs: dict[str, Floats]
    targets: NDArray[Any]
    labelled: NDArray[np.bool_]
    samples: Integers
    records: Integers
    # Those that the dataset names, and of which no record was kept.
    lost_sites: Sequence[str] = ()
    record_groups: Sequence[Sequence[str]] = ()

    @cached_property
    def patients(self) -> Integers:
        """Each example's patient, as a number."""
        return np.unique(self.record_patients, return_inverse=True)[1].astype(np.int64)[self.records]

    @classmethod
    def empty(cls, shape: Shape, targets: NDArray[Any]) -> Cohort:
        """`targets` are the task's `no_targets`."""
        none, missed = np.zeros(0, np.int64), np.zeros((0, shape.outputs), np.int64)
        inputs = {name: np.zeros((0, *size), np.float32) for name, size in shape.sizes.items()}
        return cls(Path(), shape, "", [], [], [], [], [], {}, missed, inputs, targets, none > 0, none, none)

    @classmethod
    def open(cls, folder: Path) -> Cohort:
        arrays, facts = load_arrays(folder / INDEX)
        inputs = {}
        for number, (name, size) in enumerate(facts["inputs"].items()):
            path, shape = folder / f"{number}.f32", (len(arrays["targets"]), *size)
            if path.stat().st_size != 4 * np.prod(shape):
                raise EcgfedError(f"{path} is damaged. Run 'ecgfed cache --clear'.")
            inputs[name] = np.asarray(np.memmap(path, np.float32, "r", shape=shape))
        shared = {key.removeprefix(_OF_RECORD): arrays.pop(key) for key in [*arrays] if _OF_RECORD in key}
        facts.update(arrays, inputs=inputs, record_inputs=shared, shape=Shape(**facts["shape"]))
        facts["notes"] = [RecordNote(*note) for note in facts["notes"]]
        return cls(folder, **facts)


def write_cohort(
    folder: Path,
    shape: Shape,
    kept: Iterable[KeptRecord],
    fingerprint: str,
    notes: list[RecordNote],
    patient_of: Callable[[Source], str] = lambda source: source.patient,
    sites: Iterable[str] = (),
) -> None:
    """Store recordings one at a time, so that memory does not grow with the dataset's signals.

    `kept` must yield at least once, and may add to `notes`; `patient_of` is asked after the last. The
    index is written last: it marks the cohort as whole.
    """
    sources, signatures, groups, rows = [], [], [], []
    files, sizes = dict[str, IO[bytes]](), dict[str, tuple[int, ...]]()
    with ExitStack() as stack:
        for number, (source, examples, signature) in enumerate(kept):
            for name, array in examples.inputs.items():
                if name not in files:
                    files[name] = stack.enter_context(replacing(folder / f"{len(files)}.f32"))
                sizes[name] = array.shape[1:]
                files[name].write(np.ascontiguousarray(array, np.float32).data)
            sources.append(source)
            signatures.append(signature)
            groups.append(list(examples.groups))
            rows.append(_index_rows(examples, number, shape))
    facts = {
        "shape": shape.model_dump(),
        "fingerprint": fingerprint,
        "notes": notes,
        "inputs": sizes,
        "record_names": [source.name for source in sources],
        "record_patients": list(map(patient_of, sources)),
        "record_signatures": signatures,
        "record_groups": groups if any(groups) else [],
        "record_sites": [source.site for source in sources],
        "lost_sites": sorted({*sites} - {"", *(source.site for source in sources)}),
    }
    save_arrays(
        folder / INDEX, {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}, facts
    )


def _index_rows(examples: RecordExamples, record: int, shape: Shape) -> dict[str, Any]:
    count, missed = len(examples.samples), examples.missed
    return {
        "targets": examples.targets,
        "labelled": np.ones(count, bool) if examples.unlabelled is None else ~examples.unlabelled,
        "samples": examples.samples,
        "records": np.full(count, record),
        "missed": (np.zeros(shape.outputs, np.int64) if missed is None else missed)[None],
    } | {_OF_RECORD + name: np.float32(array)[None] for name, array in examples.record_inputs.items()}
