"""A histogram that bears noise: each row adds a unit vector that is close to those of neighbouring bins.

With a count for each bin, the noise of a sum over bins grows with their number, and a few wide bins tie the
scores and pull AUROC down. Here the noises of neighbouring bins mostly cancel, so 24 bins cost about what 8
plain ones do. It is a matrix mechanism, whose matrix is the Cholesky factor of an exponential kernel.
"""

import numpy as np

from ecgfed_core.contracts import Integers
from ecgfed_plugins.shared.scores.noised.figures import Figure, is_clear, noise_of
from ecgfed_plugins.shared.scores.operating_point import OperatingPoint
from ecgfed_plugins.shared.scores.score_counts import Doubles

BINS = 24
# In bins. Any longer, and the count on one side of an edge gets noisier than the whole count gets calmer.
REACH = 5
_VECTORS = np.linalg.cholesky(np.exp(-np.abs(np.subtract.outer(range(BINS), range(BINS))) / REACH))
_COUNTS = np.linalg.inv(_VECTORS)

# The bins from this one on hold the scores above zero. They are narrow there and widen outward, so that
# they resolve both a timid model's log-odds and a bold one's.
POSITIVE = BINS // 2
EDGES = np.sinh(np.arange(1 - POSITIVE, POSITIVE) * np.arcsinh(10) / (POSITIVE - 1))
# Cases and controls must each be this many times their noise for a curve to be more than its wiggles.
CLEAR_FOR_CURVES = 15.0
# The most noise in an operating point's rate, as a share of the mistakes that it allows.
MOST_NOISE = 1 / 3


def bins_of(log_odds: Doubles) -> Integers:
    return np.asarray(np.searchsorted(EDGES, log_odds), np.int64)


def encode(bins: Integers) -> Doubles:
    """With one more axis, along which each has norm 1."""
    return np.asarray(_VECTORS[bins])


def decode(total: Figure) -> Figure:
    """Unbiased counts for each bin, which may be negative."""
    return np.asarray(total @ _COUNTS)


def above(counts: Figure) -> Figure:
    """The count above each of `EDGES`."""
    return np.cumsum(counts[..., :0:-1], -1)[..., ::-1]


def auroc(controls: Figure, cases: Figure) -> Figure | None:
    """The two noises are independent, so the count of pairs in the right order has no bias."""
    if not (is_clear(controls.sum(1)) and is_clear(cases.sum(1))):
        return None
    ordered = (cases * (controls.cumsum(1) - controls / 2)).sum(1)
    return np.asarray(ordered / (controls.sum(1) * cases.sum(1)))


def rising(counts: Figure) -> Doubles:
    """The estimate's running count, moved as little as it takes never to fall."""
    from scipy.optimize import isotonic_regression

    return np.asarray(isotonic_regression(counts[0].cumsum()).x.clip(0))


def threshold_at(point: OperatingPoint, counts: Figure) -> float | None:
    """From the counts of the cases if the point fixes sensitivity, and else of the controls."""
    if not is_clear(counts.sum(1)):
        return None
    least = point.sensitivity or point.specificity or 0
    under, passed = 1 - least if point.sensitivity else least, rising(counts)[:-1] / counts[0].sum()
    edge = min(int(np.searchsorted(passed, under)), len(EDGES) - 1)
    if noise_of(above(counts)[:, edge] / counts.sum(1)) > MOST_NOISE * (1 - least):
        return None
    around = slice(max(edge - 1, 0), edge + 1)
    return float(np.interp(under, passed[around], EDGES[around]))


def curves(histograms: Figure) -> Integers | None:
    """As `Task.curves`, from counts by output, side and bin. An output with too much noise has none."""
    stacked = np.zeros(histograms.shape[1:], np.int64)
    for own, sides in zip(stacked, histograms.transpose(1, 2, 0, 3), strict=True):
        if all(is_clear(side.sum(1), CLEAR_FOR_CURVES) for side in sides):
            own[:] = [np.diff(np.rint(rising(side)), prepend=0) for side in sides]
    return stacked if stacked.any() else None
