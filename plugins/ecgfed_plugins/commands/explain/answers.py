"""The model's answers on a run's test data or on new recordings, with bounded work for either."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ecgfed_core import Cohort, EcgfedError, Examples, NotFiniteError, Observer, TrainedModel, stream
from ecgfed_core.contracts import Integers, RecordExamples, Shape
from ecgfed_plugins.commands.predict.reading import Reader, Unusable, find_records

# How many beats are labelled, to find cases among them.
TEST_BEATS_PER_CLASS, NEW_BEATS, BEATS_PER_DIAGNOSIS = 2000, 10_000, 100
# Other examples differ in length, so a class or a record gets this many samples of them, or ten examples.
STRIP_SAMPLES, FEWEST_EXAMPLES = 100_000, 10
MOST_RECORDINGS = 100
# The recordings share the first number of samples, and each gets at least the second.
NEW_SAMPLES, FEWEST_SAMPLES = 1_000_000, 100_000


@dataclass(frozen=True, eq=False)
class Answer:
    """The model's `outputs` for a beat or for a whole record, and the `target` if that is known.

    `seconds`, `inputs` and `by_example` have a row for each example behind it. `unread` counts the
    record's further examples.
    """

    record: str
    notes: Sequence[str]
    outputs: Tensor
    target: NDArray[Any] | None
    seconds: NDArray[np.float64]
    inputs: list[Tensor]
    by_example: Tensor
    unread: int = 0


def reads_beats(shape: Shape) -> bool:
    """Whether examples are aligned on an R peak. Any other is a stretch of its record."""
    return shape.example == "beat" and shape.peak > 0


def tested_answers(model: TrainedModel, cohort: Cohort, test: Integers) -> list[Answer]:
    """A sample of each of the task's strata, so that rare classes are among them."""
    shape, rng = model.shape, stream(model.config.seed, "explain")
    units = cohort.records if shape.unit == "record" else np.arange(len(cohort.targets))
    strata, per_record = model.config.task.strata(cohort.targets[test], shape), _per_record(shape)
    most = TEST_BEATS_PER_CLASS if reads_beats(shape) else per_record
    notes, answers = defaultdict[str, list[str]](list), list[Answer]()
    for note in cohort.notes:
        notes[note.record].append(note.reason)
    for stratum in np.unique(strata):
        rows = test[strata == stratum]
        distinct, sizes = np.unique(units[rows], return_counts=True)
        order = rng.permutation(len(distinct))
        fitting = sizes[order].clip(max=per_record).cumsum() <= most
        rows = rows[np.isin(units[rows], distinct[order[fitting]])]
        records = {
            cohort.record_names[record]: rows[cohort.records[rows] == record]
            for record in np.unique(cohort.records[rows])
        }
        answers += _answers(model, cohort, records, notes)
    return answers


def new_answers(
    model: TrainedModel, reader: Reader, path: str | Path, observer: Observer
) -> tuple[list[Answer], list[str]]:
    """The answers, and notes on what was left out."""
    found = find_records(path, observer=observer)
    files = [found[index] for index in _evenly(np.arange(len(found)), MOST_RECORDINGS)]
    notes = [f"{len(files)} of the {len(found):,} recordings were read."] if len(files) < len(found) else []
    answers, limit = list[Answer](), max(NEW_SAMPLES // len(files), FEWEST_SAMPLES)
    for done, file in enumerate(files, 1):
        observer.progress("Reading", done, len(files))
        read, record = reader.read(file, limit), file.name
        if isinstance(read, Unusable):
            notes.append(f"{record} is unusable: {read.reason}.")
            continue
        if read.length >= limit:
            notes.append(f"{record}: only the first {read.length / read.rate / 60:.3g} min were read.")
        rows = np.arange(len(read.examples.samples))
        if not len(rows):
            notes.append(f"{record} is unusable: no examples.")
            continue
        if model.shape.unit != "record":
            rows = _evenly(rows, NEW_BEATS // len(files))
        try:
            answers += _answers(model, read.examples, {record: rows}, {record: [*read.examples.notes]})
        except NotFiniteError:
            notes.append(f"{record} is unusable: the model's outputs for it are not finite.")
    if not answers:
        raise EcgfedError(f"{path} holds no recording that the model can read. {notes[-1]}")
    return answers, notes


def _answers(
    model: TrainedModel,
    source: Cohort | RecordExamples,
    records: dict[str, Integers],
    notes: dict[str, list[str]],
) -> Iterator[Answer]:
    """From the rows of each record: one answer for each, or one for all where targets belong to records."""
    whole, start = model.shape.unit == "record", 0
    taken = [_evenly(own, _per_record(model.shape)) if whole else own for own in records.values()]
    rows = np.concatenate(taken)
    examples = Examples(source, rows, model.config.model.inputs())
    logits, inputs = model.logits(examples), examples.inputs(torch.arange(len(rows)))
    seconds = source.samples[rows] / model.shape.rate
    for (record, held), own in zip(records.items(), taken, strict=True):
        for count in [len(own)] if whole else [1] * len(own):
            part = slice(start, start := start + count)
            pooled = logits[part].numpy()
            if whole:
                pooled = model.config.task.pool(pooled, np.zeros(count, np.int64))
            yield Answer(
                record,
                notes[record],
                torch.tensor(pooled[0]),
                None if source.targets is None else source.targets[rows[part.start]],
                seconds[part],
                [each[part] for each in inputs],
                logits[part],
                len(held) - len(own),
            )


def _per_record(shape: Shape) -> int:
    return BEATS_PER_DIAGNOSIS if reads_beats(shape) else max(STRIP_SAMPLES // shape.samples, FEWEST_EXAMPLES)


def _evenly(rows: Integers, most: int) -> Integers:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(np.int64)]
