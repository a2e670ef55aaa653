"""The beats to explain, from a run's test data or from new recordings, with bounded work for either."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ecgfed_core import Cohort, EcgfedError, Examples, Observer, TrainedModel, stream
from ecgfed_core.contracts import Integers, RecordExamples
from ecgfed_plugins.commands.predict.reading import Reader, Unusable, find_records

# How many beats are labelled, to find cases among them.
TEST_BEATS_PER_CLASS, NEW_BEATS, BEATS_PER_DIAGNOSIS = 2000, 10_000, 100
MOST_RECORDINGS = 100
# The recordings share the first number of samples, and each gets at least the second.
NEW_SAMPLES, FEWEST_SAMPLES = 1_000_000, 100_000


@dataclass(frozen=True, eq=False)
class Case:
    """A beat and the model's call. Where labels belong to records, the call is the whole record's."""

    record: str
    notes: Sequence[str]
    seconds: float
    truth: int | None
    called: int
    probability: float
    inputs: list[Tensor]


def tested_cases(model: TrainedModel, cohort: Cohort, test: Integers) -> list[Case]:
    rng, cases = stream(model.config.seed, "explain"), list[Case]()
    units = cohort.records if model.shape.unit == "record" else np.arange(len(cohort.targets))
    for label in range(len(model.shape.classes)):
        rows = test[cohort.targets[test] == label]
        distinct, sizes = np.unique(units[rows], return_counts=True)
        order = rng.permutation(len(distinct))
        fitting = sizes[order].clip(max=BEATS_PER_DIAGNOSIS).cumsum() <= TEST_BEATS_PER_CLASS
        rows = rows[np.isin(units[rows], distinct[order[fitting]])]
        for record in np.unique(cohort.records[rows]):
            own, name = rows[cohort.records[rows] == record], cohort.record_names[record]
            notes = [note.reason for note in cohort.notes if note.record == name]
            cases += _cases(model, cohort, own, name, notes, label)
    return cases


def new_cases(
    model: TrainedModel, reader: Reader, path: str | Path, observer: Observer
) -> tuple[list[Case], list[str]]:
    """The cases, and notes on what was left out."""
    found = find_records(path)
    files = [found[index] for index in _evenly(np.arange(len(found)), MOST_RECORDINGS)]
    notes = [f"{len(files)} of the {len(found):,} recordings were read."] if len(files) < len(found) else []
    cases, limit = list[Case](), max(NEW_SAMPLES // len(files), FEWEST_SAMPLES)
    for done, file in enumerate(files, 1):
        read, record = reader.read(file, limit), file.name
        if isinstance(read, Unusable):
            notes.append(f"{record} is unusable: {read.reason}.")
        else:
            if read.length >= limit:
                notes.append(f"{record}: only the first {read.length / read.rate / 60:.3g} min were read.")
            beats = read.examples
            rows = _evenly(np.arange(len(beats.samples)), NEW_BEATS // len(files))
            cases += _cases(model, beats, rows, record, beats.notes, None)
        observer.progress("Reading", done, len(files))
    if not cases:
        raise EcgfedError(f"{path} holds no recording that the model can read. {notes[-1]}")
    return cases, notes


def _cases(
    model: TrainedModel,
    source: Cohort | RecordExamples,
    rows: Integers,
    record: str,
    notes: Sequence[str],
    truth: int | None,
) -> Iterator[Case]:
    """From rows of one record: each beat, or the one that is called most like the whole record."""
    whole = model.shape.unit == "record"
    rows = _evenly(rows, BEATS_PER_DIAGNOSIS) if whole else rows
    examples = Examples(source, rows, model.config.model.inputs())
    probabilities, chosen = model.probabilities(examples), torch.arange(len(rows))
    if whole:
        pooled = probabilities.mean(0, keepdim=True)
        probabilities, chosen = pooled, (probabilities - pooled).abs().sum(1).argmin()[None]
    seconds = (source.samples[rows[chosen.numpy()]] / model.shape.rate).tolist()
    for time, row, *inputs in zip(seconds, probabilities.tolist(), *examples.inputs(chosen), strict=True):
        yield Case(record, notes, time, truth, row.index(max(row)), max(row), inputs)


def _evenly(rows: Integers, most: int) -> Integers:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(np.int64)]


def examples_of(cases: Sequence[Case], label: int, count: int) -> list[Case]:
    """Of a class: as many right as wrong where there are both, and from different records where possible."""
    own = [case for case in cases if (case.called if case.truth is None else case.truth) == label]
    right, wrong = (
        _varied([case for case in own if (case.called == label) == side]) for side in (True, False)
    )
    wrong = wrong[: max(count // 2, count - len(right))]
    return right[: count - len(wrong)] + wrong


def _varied(cases: list[Case]) -> list[Case]:
    """Every record's first case, then every record's second, and so on."""
    seen = Counter[str]()

    def turn(case: Case) -> int:
        seen[case.record] += 1
        return seen[case.record]

    return sorted(cases, key=turn)
