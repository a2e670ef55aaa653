"""A number to predict, under noise: sums of capped errors, and a histogram of the true values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ecgfed_core.contracts import Estimator, NoisedSum, Predictions
from ecgfed_plugins.shared.scores.errors import ERROR_SCORES, OF_MEDIAN
from ecgfed_plugins.shared.scores.noised import histogram
from ecgfed_plugins.shared.scores.noised.figures import Figure, counted, is_clear, noises, nudged
from ecgfed_plugins.shared.scores.noised.histogram import BINS
from ecgfed_plugins.shared.scores.score_counts import Doubles

# Of the range. A larger error counts as this, for the model and for the constants that it is set beside.
CAP = 1 / 3
# Of a row's squared norm: for its count, its absolute, squared and signed error, and its true value.
_WEIGHTS = np.sqrt([0.2, 0.25, 0.15, 0.05, *[0.35] * BINS])


class ErrorEstimator(Estimator):
    """`columns` gives the predicted and the true values, in the units of `span`."""

    length = len(_WEIGHTS)

    def __init__(
        self, span: Sequence[float], columns: Callable[[Predictions], tuple[Doubles, Doubles]]
    ) -> None:
        self._columns, self._edges = columns, np.linspace(span[0], span[1], BINS + 1)
        self._cap = CAP * (span[1] - span[0])

    def contributions(self, predictions: Predictions) -> Doubles:
        predicted, true = self._columns(predictions)
        errors = ((predicted - true) / self._cap).clip(-1, 1)
        # A true value on an edge, as whole years often are, is in neither bin more than in the other.
        nearly = true[:, None] + np.array([-1e-5, 1e-5]) * self._cap
        values = histogram.encode(np.searchsorted(self._edges[1:-1], nearly)).mean(1)
        # From -1 to 1, which halves the noise of values from 0 to 1.
        sums = [np.ones_like(errors), 2 * np.abs(errors) - 1, 2 * errors**2 - 1, errors]
        return np.asarray(np.column_stack([*sums, values]) * _WEIGHTS)

    def scores(self, noised: NoisedSum) -> dict[str, Any]:
        totals = nudged(noised) / _WEIGHTS
        count, absolute, squared, signed = totals[:, :4].T
        found: dict[str, Figure | None] = dict.fromkeys([*ERROR_SCORES, OF_MEDIAN])
        if is_clear(count):
            mse = (squared / count + 1) / 2 * self._cap**2
            found["mae"], found["bias"] = (absolute / count + 1) / 2 * self._cap, signed / count * self._cap
            found["rmse"] = np.sqrt(mse) if is_clear(mse, 2) else None
            found |= self._beside_constants(histogram.decode(totals[:, 4:]), mse)
        least, most = {"bias": -np.inf, "r2": -np.inf}, {"r2": 1.0}
        scores = {
            key: None if own is None else float(own[0].clip(least.get(key, 0.0), most.get(key, np.inf)))
            for key, own in found.items()
        }
        return scores | {"support": counted(count), "noise": noises(found | {"support": count})}

    def _beside_constants(self, counts: Figure, mse: Figure) -> dict[str, Figure | None]:
        if not is_clear(counts.sum(1)):
            return {}
        shares, levels = counts / counts.sum(1, keepdims=True), (self._edges[1:] + self._edges[:-1]) / 2
        from_mean = np.abs(levels - (shares @ levels)[:, None]).clip(max=self._cap)
        of_mean, variance = (shares * from_mean).sum(1), (shares * from_mean**2).sum(1)
        of_each = shares @ np.abs(levels[:, None] - levels).clip(max=self._cap)
        # Values that lie within a bin or two would make any constant look perfect.
        if not is_clear(of_mean, 2) or of_mean[0] < levels[1] - levels[0]:
            return {}
        return {
            "mae_of_mean": of_mean,
            OF_MEDIAN: of_each[:, of_each[0].argmin()],
            "r2": 1 - mse / variance if is_clear(variance) else None,
        }
