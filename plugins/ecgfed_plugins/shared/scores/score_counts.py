"""One score's distribution among cases and controls, as counts that add up across sites."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from ecgfed_core import RunFolder, load_arrays
from ecgfed_core.contracts import Integers, Options

# The count of cases, or of controls, above any threshold is off by at most this share of itself. That
# survives addition, and bounds the error of every rate, of precision and of AUROC.
TOLERANCE = 0.0005
# Stands in for infinity, which JSON lacks, and leaves room to take a midpoint.
LARGEST = 1e300

Doubles = NDArray[np.float64]
Count = Annotated[int, Field(ge=0, le=2**62)]


class ScoreCounts(Options):
    """How many controls and cases have each of `scores`, which ascend. A higher score means a case.

    Bins fixed beforehand would tie whatever crowds into one, so the scores are thinned by rank instead.
    """

    scores: list[float] = Field([])
    controls: list[Count] = Field([])
    cases: list[Count] = Field([])

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        if not len(self.scores) == len(self.controls) == len(self.cases):
            raise ValueError("scores, controls and cases must be equally many")
        if (np.abs(self.scores) > LARGEST).any() or (np.diff(self.scores) <= 0).any():
            raise ValueError("scores must be in range, and ascend")
        return self

    @classmethod
    def of(cls, scores: ArrayLike, is_case: ArrayLike) -> Self:
        """From a score for each row. A side of 100,000 rows keeps 6,000 scores, and of a billion 15,000."""
        values, case = np.asarray(scores, np.float64).clip(-LARGEST, LARGEST), np.asarray(is_case, bool)
        if np.isnan(values).any():
            raise ValueError("a score is NaN")
        (low, controls), (high, cases) = _thinned(values[~case]), _thinned(values[case])
        return cls.tabulate(np.r_[low, high], np.r_[controls, 0 * cases], np.r_[0 * controls, cases])

    @classmethod
    def tabulate(cls, scores: ArrayLike, controls: ArrayLike, cases: ArrayLike) -> Self:
        """From counts at scores in any order, which may repeat."""
        distinct, place = np.unique(np.asarray(scores, np.float64), return_inverse=True)
        counts = np.zeros((len(distinct), 2), np.int64)
        np.add.at(counts, place, np.array([controls, cases], np.int64).T)
        held = counts.any(1)
        return cls(
            scores=distinct[held].tolist(), controls=counts[held, 0].tolist(), cases=counts[held, 1].tolist()
        )

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        """The sum, which is exact: neither the order nor the grouping of the parts matters."""
        parts = list(parts)
        return cls.tabulate(
            *([value for part in parts for value in getattr(part, key)] for key in cls.model_fields)
        )

    def __add__(self, other: Self) -> Self:
        return self.total([self, other])

    def ranked(self) -> Self:
        """The same curves and areas from the order alone, so that no row can be known by its score."""
        scores = np.array(self.scores)
        return self.tabulate(places(scores, np.array(self.cases) > 0), self.controls, self.cases)

    def auroc(self) -> float | None:
        return area_under_roc(np.array(self.controls), np.array(self.cases))

    def roc(self) -> tuple[Doubles, Doubles] | None:
        """False-positive rate and recall, as the threshold falls from above the highest score."""
        false, true = self._called()
        return (false / false[-1], true / true[-1]) if false[-1] and true[-1] else None

    def precision_recall(self) -> tuple[Doubles, Doubles] | None:
        """Precision and recall, as the threshold falls. At recall 0, precision is that of the first step."""
        false, true = self._called()
        if not true[-1]:
            return None
        precision = true[1:] / (true + false)[1:]
        return np.r_[precision[0], precision], true / true[-1]

    def average_precision(self) -> float | None:
        return average_precision(np.array(self.controls), np.array(self.cases))

    def above(self, threshold: float) -> tuple[int, int]:
        """The controls and the cases that score higher than this."""
        first = int(np.searchsorted(self.scores, threshold, "right"))
        return sum(self.controls[first:]), sum(self.cases[first:])

    def threshold_at_specificity(self, specificity: float) -> float | None:
        """The threshold with the most recall that this share of new controls is expected to stay under."""
        if not any(self.controls):
            return None
        scores = np.array(self.scores)
        lowest = _quantile(scores, self.controls, specificity)
        # Any threshold up to the next case finds the same ones. Halfway spares the controls of an easy class.
        found = scores[(np.array(self.cases) > 0) & (scores > lowest)]
        return float((lowest + found[0]) / 2) if len(found) else lowest

    def threshold_at_sensitivity(self, sensitivity: float) -> float | None:
        """The threshold with the most specificity that this share of new cases is expected to exceed."""
        mirrored = self.tabulate(np.negative(self.scores), self.cases, self.controls)
        threshold = mirrored.threshold_at_specificity(sensitivity)
        # A case on the threshold itself would not be above it.
        return None if threshold is None else float(np.nextafter(-threshold, -np.inf))

    def threshold_at_best_f1(self) -> float | None:
        """Halfway between the lowest score that it calls and the next one down."""
        false, true = self._called()
        if not (false[-1] and true[-1]):
            return None
        lowest = len(self.scores) - int(np.argmax(true / (true + false + true[-1])))
        return (self.scores[lowest] + (self.scores[lowest - 1] if lowest else self.scores[0] - 1)) / 2

    def _called(self) -> tuple[Integers, Integers]:
        return np.cumsum([0, *self.controls[::-1]]), np.cumsum([0, *self.cases[::-1]])


def places(scores: Doubles, is_case: NDArray[np.bool_]) -> Integers:
    """Whole numbers in the order of the scores, equal only for ties and for controls with no case between."""
    marks = np.unique(scores[is_case])
    return np.searchsorted(marks, scores, "left") + np.searchsorted(marks, scores, "right")


def area_under_roc(controls: NDArray[Any], cases: NDArray[Any]) -> float | None:
    """From counts in ascending order of score. A tie counts half."""
    pairs = float(cases.sum()) * float(controls.sum())
    return float(cases @ (np.cumsum(controls) - controls / 2) / pairs) if pairs else None


def average_precision(controls: NDArray[Any], cases: NDArray[Any]) -> float | None:
    """From counts in ascending order of score."""
    true, called = np.cumsum(cases[::-1]), np.cumsum((controls + cases)[::-1])
    return float(cases[::-1] @ (true / np.maximum(called, 1)) / true[-1]) if cases.any() else None


def stacked(columns: Iterable[ScoreCounts]) -> Integers | None:
    """`[column][controls, cases][place]`. It is shared with the model, so it holds order and no score."""
    if not (ranked := [column.ranked() for column in columns]):
        return None
    counts = np.zeros((len(ranked), 2, max(len(column.scores) for column in ranked)), np.int64)
    for own, column in zip(counts, ranked, strict=True):
        own[:, : len(column.scores)] = column.controls, column.cases
    return counts


def read_histograms(folder: RunFolder) -> list[ScoreCounts]:
    """Each output's test counts in order of score, or nothing where the folder lacks them."""
    stored = load_arrays(folder.histograms)[0]["test"] if folder.histograms.exists() else ()
    return [ScoreCounts.tabulate(np.arange(own.shape[1]), *own) for own in stored]


def _thinned(scores: Doubles) -> tuple[Doubles, Integers]:
    """Runs of neighbours, each as its middle score and its length. Runs lengthen from the top down."""
    edges = [0]
    while edges[-1] < len(scores):
        edges.append(min(len(scores), edges[-1] + 2 * int(TOLERANCE * edges[-1]) + 1))
    lengths = np.diff(edges)
    return np.sort(scores)[::-1][np.array(edges[:-1], np.int64) + lengths // 2], lengths


def _quantile(scores: Doubles, counts: list[int], share: float) -> float:
    """A new row falls under the k-th of n with chance k / (n + 1), which is Weibull's quantile."""
    passed = np.cumsum(counts)
    rank = np.clip(share * (passed[-1] + 1), 1, passed[-1])
    low, high = scores[np.searchsorted(passed, [np.floor(rank), np.ceil(rank)])]
    return float(low + rank % 1 * (high - low))
