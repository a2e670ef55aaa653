"""Several labels a record, under noise: for each label, a histogram of its controls and one of its cases."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ecgfed_core.contracts import Estimator, Integers, NoisedSum, Predictions
from ecgfed_plugins.shared.scores.labels import MACRO_SCORES
from ecgfed_plugins.shared.scores.noised import histogram
from ecgfed_plugins.shared.scores.noised.figures import (
    CLEAR,
    Figure,
    Figures,
    counted,
    fractions,
    is_clear,
    mean,
    noise_of,
    noises,
    nudged,
    share,
)
from ecgfed_plugins.shared.scores.noised.histogram import BINS, EDGES, POSITIVE
from ecgfed_plugins.shared.scores.operating_point import OperatingPoint
from ecgfed_plugins.shared.scores.score_counts import Doubles

# A record with up to this many labels counts in full. One with more is scaled down, and counts a little less.
FULL_LABELS = 2
# Cases are few, so they get more of a record's norm than controls do.
MOST_CASE_WEIGHT = 3.0
# In standard deviations of its noise: the gain in F1 for which a threshold is moved.
SURE_GAIN = 2.5


class LabelEstimator(Estimator):
    def __init__(self, labels: Sequence[str], points: Mapping[str, OperatingPoint] | None = None) -> None:
        self._points = points or {}
        self._labels, self.length = labels, len(labels) * 2 * BINS
        case, full = np.clip(len(labels) / FULL_LABELS, 1, MOST_CASE_WEIGHT), min(FULL_LABELS, len(labels))
        self._weights = np.array([[1], [case]]) / np.sqrt(full * case**2 + len(labels) - full)

    def contributions(self, predictions: Predictions) -> Doubles:
        # From the threshold, so that the calls follow from the same counts.
        bins = histogram.bins_of(predictions.outputs.astype(np.float64) - predictions.thresholds)
        sides = predictions.targets[..., None, None] == np.array([[0], [1]])
        vectors = sides * self._weights * histogram.encode(bins)[:, :, None]
        return np.asarray(vectors.reshape(len(bins), self.length))

    def scores(self, noised: NoisedSum) -> dict[str, Any]:
        columns = dict(zip(self._labels, self._histograms(noised).swapaxes(0, 1), strict=True))
        rows = {name: _scores(own[:, 0], own[:, 1]) for name, own in columns.items()}
        judged = [name for name, row in rows.items() if row["auroc"] is not None]
        means = {key: mean(rows[name][key.removeprefix("macro_")] for name in judged) for key in MACRO_SCORES}
        per_label = {}
        for name, own in columns.items():
            controls, cases = counted(own.sum(2))
            per_label[name] = fractions(rows[name]) | {"support": cases, "known": controls + cases}
        noise = noises(means) | {
            "per_class": {
                name: noises({**rows[name], "support": own[:, 1].sum(1)}) for name, own in columns.items()
            },
            "swamped": [name for name in rows if name not in judged],
        }
        return fractions(means) | {"per_class": per_label, "noise": noise}

    def curves(self, noised: NoisedSum) -> Integers | None:
        return histogram.curves(self._histograms(noised))

    def tune(self, validation: Sequence[NoisedSum]) -> list[float] | None:
        columns = self._histograms(NoisedSum.pooled(validation)).swapaxes(0, 1)
        best = [
            self._at_point(label, validation) if name in self._points else _threshold(own[:, 0], own[:, 1])
            for label, (name, own) in enumerate(zip(self._labels, columns, strict=True))
        ]
        return best if any(best) else None

    def _at_point(self, label: int, validation: Sequence[NoisedSum]) -> float:
        """Only the sites that plainly have cases count, as without noise."""
        if not (held := [own for own in validation if is_clear(self._histograms(own)[:, label, 1].sum(1))]):
            return 0.0
        point, counts = self._points[self._labels[label]], self._histograms(NoisedSum.pooled(held))[:, label]
        return histogram.threshold_at(point, counts[:, 1 if point.sensitivity else 0]) or 0.0

    def _histograms(self, noised: NoisedSum) -> Figure:
        by_side = nudged(noised).reshape(-1, len(self._labels), 2, BINS)
        return np.asarray(histogram.decode(by_side) / self._weights)


def _scores(controls: Figure, cases: Figure) -> Figures:
    false, found = controls[:, POSITIVE:].sum(1), cases[:, POSITIVE:].sum(1)
    sensitivity = share(found, cases.sum(1))
    return {
        "auroc": histogram.auroc(controls, cases),
        # It turns on the order of the few highest scores, which bins and noise both lose.
        "average_precision": None,
        "f1": None if sensitivity is None else share(2 * found, found + false + cases.sum(1)),
        "sensitivity": sensitivity,
        "specificity": share(controls.sum(1) - false, controls.sum(1)),
        "precision": None if sensitivity is None else share(found, found + false),
    }


def _threshold(controls: Figure, cases: Figure) -> float:
    """The edge with the best F1 among those whose gain over zero the noise cannot explain, or else zero."""
    if histogram.auroc(controls, cases) is None:
        return 0.0
    found = histogram.above(cases)
    wholes = found + histogram.above(controls) + cases.sum(1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        f1 = 2 * found / wholes
        gains = f1 - f1[:, [POSITIVE - 1]]
        sure = (gains[0] > SURE_GAIN * noise_of(gains)) & (wholes[0] > CLEAR * noise_of(wholes))
    # Less its noise, or the noisiest edge would tend to win.
    return float(EDGES[np.where(sure, f1[0] - noise_of(f1), -np.inf).argmax()]) if sure.any() else 0.0
