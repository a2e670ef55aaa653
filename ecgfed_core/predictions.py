"""A model's answers on labelled data. They name patients, so they stay where the data is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ecgfed_core.contracts import Shape
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.metrics.intervals import intervals_of
from ecgfed_core.metrics.score_counts import ScoreCounts
from ecgfed_core.metrics.tally import Tally, answers, margin_of
from ecgfed_core.storage import load_arrays, save_arrays

PREDICTIONS = "test.safetensors"


def pool_beats(logits: Floats, records: Integers) -> Floats:
    """A row for each record, numbered from 0: the log of its beats' mean probabilities.

    It stays in logs and in double precision, so that neither sure nor unsure records tie. NaN stays NaN.
    """
    exact = logits.astype(np.float64)
    sums = np.full((records.max(initial=-1) + 1, logits.shape[1]), -np.inf)
    with np.errstate(invalid="ignore"):
        exact -= exact.max(1, keepdims=True)
        np.logaddexp.at(sums, records, exact - np.logaddexp.reduce(exact, 1, keepdims=True))
    pooled: Floats = sums - np.log(np.bincount(records))[:, None]
    return pooled


@dataclass(frozen=True)
class Predictions:
    """A row for each beat or record. `missed` counts, by class, the annotated beats that were not found."""

    logits: Floats
    labels: Integers
    patients: Integers
    records: Integers
    missed: Integers

    @classmethod
    def of(cls, cohort: Cohort, rows: Integers, logits: Floats) -> "Predictions":
        """From the logits of a cohort's rows, scored per record where labels belong to records."""
        records, first, record_of_row, counts = np.unique(cohort.records[rows], True, True, True)
        # Under a split by beat, a record's misses are shared out as its beats are.
        missed = np.rint(counts / np.bincount(cohort.records)[records] @ cohort.missed[records]).astype(
            np.int64
        )
        if cohort.shape.unit == "record":
            rows, logits = rows[first], pool_beats(logits, record_of_row)
        return cls(logits, cohort.labels[rows], cohort.patients[rows], cohort.records[rows], missed)

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        rows = {key: np.concatenate([vars(part)[key] for part in parts]) for key in vars(parts[0])}
        return cls(**rows | {"missed": np.sum([part.missed for part in parts], 0)})

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        return cls(**load_arrays(path)[0])

    def save(self, path: Path) -> None:
        save_arrays(path, vars(self), {})

    def tally(self, histograms: bool = True) -> Tally:
        real = self.labels >= 0
        spurious = np.bincount(answers(self.logits[~real]), minlength=self.logits.shape[1])
        counted = Tally.count(self.logits[real], self.labels[real], histograms)
        return counted.model_copy(update={"missed": self.missed.tolist(), "spurious": spurious.tolist()})

    def tally_for_threshold(self, label: int | None) -> Tally:
        """Counts, and no scores other than those that an operating point for this class needs."""
        tally, real = self.tally(histograms=False), self.labels >= 0
        if label is None:
            return tally
        margin = ScoreCounts.of(margin_of(self.logits[real], label), self.labels[real] == label)
        # A site without cases has no say in the threshold, so its scores stay with it.
        return tally.model_copy(update={"margin": margin if any(margin.cases) else None})

    def once_each(self, shape: Shape) -> "Predictions":
        """Under a split by beat, several sites score the same record. This pools their answers."""
        records, first, record_of_row = np.unique(self.records, return_index=True, return_inverse=True)
        if shape.unit == "beat" or len(records) == len(self.records):
            return self
        return Predictions(
            pool_beats(self.logits, record_of_row),
            self.labels[first],
            self.patients[first],
            records,
            self.missed,
        )

    def scores(self, shape: Shape) -> dict[str, Any]:
        return {
            "unit": shape.unit,
            **self.tally().scores(shape.classes),
            "intervals": self.intervals(shape.classes),
        }

    def intervals(self, classes: Sequence[str]) -> dict[str, Any] | None:
        real = self.labels >= 0
        return intervals_of(self.logits[real], self.labels[real], self.patients[real], classes)
