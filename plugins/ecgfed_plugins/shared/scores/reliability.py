"""Whether probabilities mean what they say: the Brier score, the calibration error and its curve."""

from collections.abc import Sequence
from statistics import fmean
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ecgfed_core.contracts import Options
from ecgfed_plugins.shared.scores.score_counts import Count, Doubles

BINS = 10
# A point of the curve takes in neighbouring bins until it has so many rows.
FEWEST_ROWS = 10
RELIABILITY_SCORES = {"brier": "Brier score", "calibration_error": "Calibration error"}

Sum = Annotated[float, Field(ge=0, le=2**100)]


class Reliability(Options):
    """Of one class against the rest, in equal bins of its probability. `expected` sums the probabilities."""

    rows: list[Count] = Field(min_length=BINS, max_length=BINS)
    cases: list[Count] = Field(min_length=BINS, max_length=BINS)
    expected: list[Sum] = Field(min_length=BINS, max_length=BINS)
    squared_error: Sum

    @classmethod
    def count(cls, probabilities: Doubles, is_case: NDArray[np.bool_]) -> Self:
        bins = np.searchsorted(np.arange(1, BINS) / BINS, probabilities, "right")
        return cls(
            rows=np.bincount(bins, minlength=BINS).tolist(),
            cases=np.bincount(bins[is_case], minlength=BINS).tolist(),
            expected=np.bincount(bins, probabilities, BINS).tolist(),
            squared_error=float(np.square(probabilities - is_case).sum()),
        )

    def scores(self) -> dict[str, Any]:
        if not (rows := sum(self.rows)):
            return dict.fromkeys(RELIABILITY_SCORES) | {"curve": []}
        error = float(np.abs(np.subtract(self.cases, self.expected)).sum())
        return {"brier": self.squared_error / rows, "calibration_error": error / rows, "curve": self._curve()}

    def _curve(self) -> list[dict[str, float]]:
        points = [np.zeros(3)]
        for sums in np.array([self.rows, self.cases, self.expected]).T:
            if points[-1][0] >= FEWEST_ROWS:
                points.append(np.zeros(3))
            points[-1] += sums
        if points[1:] and points[-1][0] < FEWEST_ROWS:
            points[-2:] = [points[-2] + points[-1]]
        return [
            {"predicted": expected / rows, "observed": cases / rows, "rows": int(rows)}
            for rows, cases, expected in np.array(points).tolist()
        ]


def reliability_scores(columns: Sequence[Reliability], classes: Sequence[str]) -> dict[str, Any]:
    """Means cover the classes that have both cases and controls."""
    rows = {name: own.scores() for name, own in zip(classes, columns, strict=True)}
    judged = [
        row for row, own in zip(rows.values(), columns, strict=True) if 0 < sum(own.cases) < sum(own.rows)
    ]
    means = {key: fmean(row[key] for row in judged) if judged else None for key in RELIABILITY_SCORES}
    return means | {"reliability": rows}
