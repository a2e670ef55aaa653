"""What a site counts on held-out records with a number to predict, and the scores that follow."""

from collections.abc import Sequence
from math import sqrt
from typing import Any, Self

import numpy as np
from pydantic import Field

from ecgfed_core.contracts import Integers, Options, Statistics
from ecgfed_plugins.shared.scores.count_intervals import Size
from ecgfed_plugins.shared.scores.intervals import FEWEST_PATIENTS, LEVEL, resamplings, too_few
from ecgfed_plugins.shared.scores.score_counts import Count, Doubles
from ecgfed_plugins.shared.scores.sums import total_of

ERROR_SCORES = {
    "mae": "Mean absolute error",
    "mae_of_mean": "The same, predicting the mean",
    "rmse": "Root mean squared error",
    "bias": "Bias",
    "r2": "R squared",
}
OF_MEDIAN = "mae_of_median"
# A step for each year of age.
STEPS = 120


class ErrorTally(Options):
    """Sums of the errors, and how many true values lie at each step of the range.

    `fourth` sums the errors' fourth powers. With `everyone`, it is for the intervals.
    """

    error: float
    absolute: float = Field(ge=0)
    squared: float = Field(ge=0)
    values: list[Count] = Field(min_length=STEPS + 1, max_length=STEPS + 1)
    fourth: float | None = Field(None, ge=0)
    everyone: Size | None = None

    @classmethod
    def count(
        cls, predicted: Doubles, true: Doubles, span: Sequence[float], patients: Integers | None = None
    ) -> Self:
        errors, steps = predicted - true, np.rint((true - span[0]) / (span[1] - span[0]) * STEPS)
        return cls(
            error=float(errors.sum()),
            absolute=float(np.abs(errors).sum()),
            squared=float(errors @ errors),
            values=np.bincount(steps.astype(np.int64), minlength=STEPS + 1).tolist(),
            fourth=None if patients is None else float((errors**4).sum()),
            everyone=None if patients is None else Size.of(patients),
        )

    @classmethod
    def total(cls, statistics: Sequence[Statistics]) -> Self:
        total: Self = total_of([cls.model_validate(own) for own in statistics])
        return total

    def scores(self, span: Sequence[float]) -> dict[str, Any]:
        """The mean that the model is set beside is that of these very records, which favours it a little."""
        if not (count := sum(self.values)):
            return dict.fromkeys([*ERROR_SCORES, OF_MEDIAN]) | {"support": 0}
        levels, shares = np.linspace(span[0], span[1], STEPS + 1), np.array(self.values) / count
        deviations = levels - shares @ levels
        variance = float(shares @ deviations**2)
        return {
            "mae": self.absolute / count,
            "mae_of_mean": float(shares @ np.abs(deviations)),
            OF_MEDIAN: float(shares @ np.abs(levels - levels[np.searchsorted(shares.cumsum(), 0.5)])),
            "rmse": sqrt(self.squared / count),
            "bias": self.error / count,
            "r2": 1 - self.squared / count / variance if np.count_nonzero(shares) > 1 else None,
            "support": count,
        } | ({"intervals": self._intervals(self.everyone, count)} if self.everyone else {})

    def _intervals(self, everyone: Size, count: int) -> dict[str, Any]:
        """Student's, of each mean, at the rows' effective number."""
        from scipy.special import stdtrit

        ends, freedom = dict.fromkeys(ERROR_SCORES), max(everyone.effective - 1, 1)
        if everyone.patients >= FEWEST_PATIENTS:
            means = np.array([self.absolute, self.squared, self.error]) / count
            squares = np.array([self.squared, self.fourth or 0, self.squared]) / count
            reach = stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt((squares - means**2).clip(0) / freedom)
            absolute, squared, error = np.stack([means - reach, means + reach], 1)
            ends |= {
                "mae": absolute.clip(0).tolist(),
                "rmse": np.sqrt(squared.clip(0)).tolist(),
                "bias": error.tolist(),
            }
        patients = everyone.patients
        return {
            "level": LEVEL,
            "method": "counts",
            "patients": patients,
            **ends,
            "withheld": too_few(patients, {}),
        }


def error_intervals(predicted: Doubles, true: Doubles, patients: Integers) -> dict[str, Any] | None:
    if not len(patients):
        return None
    errors, owners = predicted - true, np.unique(patients, return_inverse=True)[1]
    count, ends = int(owners.max()) + 1, dict.fromkeys(ERROR_SCORES)
    if count >= FEWEST_PATIENTS:
        columns = np.stack([np.abs(errors), errors**2, errors], 1)
        draws = [np.average(columns, 0, weights[owners]) for weights in resamplings(count)]
        absolute, squared, error = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], 0).T
        ends |= {"mae": absolute.tolist(), "rmse": np.sqrt(squared).tolist(), "bias": error.tolist()}
    return {"level": LEVEL, "patients": count, **ends, "withheld": too_few(count, {})}
