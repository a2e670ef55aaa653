"""A model's answers on labelled data. They name patients, so they stay where the data is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ecgfed_core.contracts import Shape
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.metrics import CLASS_SCORES, OVERALL_SCORES, Tally, cells_of, scores_of, unfold_cells
from ecgfed_core.seeds import stream
from ecgfed_core.storage import load_arrays, save_arrays

PREDICTIONS = "test.safetensors"
RESAMPLES = 500


def pool_beats(logits: Floats, records: Integers) -> Floats:
    """A row for each record, numbered from 0: the log of its beats' mean probabilities."""
    stable = np.nan_to_num(logits).astype(np.float64)
    sums = np.zeros((records.max(initial=-1) + 1, logits.shape[1]))
    np.add.at(sums, records, np.exp(stable - np.logaddexp.reduce(stable, 1, keepdims=True)))
    return np.asarray(np.log(sums / np.bincount(records)[:, None] + 1e-30), np.float32)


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
        spurious = np.bincount(self.logits[~real].argmax(1), minlength=self.logits.shape[1])
        counted = Tally.count(self.logits[real], self.labels[real], histograms)
        return counted.model_copy(update={"missed": self.missed.tolist(), "spurious": spurious.tolist()})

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
        """95% intervals of each score, from resampling whole patients. None with fewer than two."""
        real = self.labels >= 0
        distinct, patients = np.unique(self.patients[real], return_inverse=True)
        if (count := len(distinct)) < 2:
            return None
        pairs, repeats = np.unique(
            cells_of(self.logits[real], self.labels[real]) * count + patients[:, None], return_counts=True
        )
        (cells, owners), rng, draws = np.divmod(pairs, count), stream(0, "intervals"), []
        for _ in range(RESAMPLES):
            weights = np.bincount(rng.integers(count, size=count), minlength=count)[owners] * repeats
            draws.append(scores_of(*unfold_cells(cells, len(classes), weights), classes))
        per_class = {
            name: {key: _middle([draw["per_class"][name][key] for draw in draws]) for key in CLASS_SCORES}
            for name in classes
        }
        overall = {key: _middle([draw[key] for draw in draws]) for key in OVERALL_SCORES}
        return {"level": 0.95, "patients": count, **overall, "per_class": per_class}


def _middle(values: list[float | None]) -> list[float] | None:
    defined = [value for value in values if value is not None]
    return [float(end) for end in np.quantile(defined, [0.025, 0.975])] if defined else None
