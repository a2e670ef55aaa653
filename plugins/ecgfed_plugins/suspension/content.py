"""What a site's examples show by themselves. No model takes part, so hard patients and DP noise do not."""

from collections import defaultdict

import numpy as np

from ecgfed_core import stream
from ecgfed_core.contracts import Checkup, Contrast, Floats, Integers
from ecgfed_plugins.suspension.evidence import Likeness, WeightedSkill
from ecgfed_plugins.suspension.ranking import probe_rows, ranking_error, weigh

NEIGHBOURS = 3
# Of each class in one record.
FEWEST_BEATS, MOST_BEATS = 5, 30
MOST_RECORDS = 10


def kurtosis(signals: Floats) -> float:
    """How far heartbeats stand out in the best lead: 3 for noise, 1.5 for hum and 0 for a flat line.

    A wide beat shows in the slope, and a noisy one in the signal itself. A quarter of the examples suffice.
    """
    best = 0.0
    for wave in (signals, np.diff(signals)):
        squares = np.square(wave - wave.mean(-1, keepdims=True), dtype=np.float64)
        each = np.mean(squares**2, -1) / np.maximum(squares.mean(-1) ** 2, np.finfo(float).tiny)
        best = max(best, float(np.quantile(each, 0.75, axis=0).max()))
    return best


def likeness(checkup: Checkup) -> Likeness | None:
    """How well beats that look alike share a class within one record, if any record holds two classes.

    A patient is compared only with themselves, so at chance the error counts beats, not patients.
    """
    cohort, task = checkup.cohort, checkup.config.task
    pool = (
        checkup.validation if checkup.train is None else np.concatenate([checkup.train, checkup.validation])
    )
    if cohort.shape.unit != "beat":
        return None
    sums, weights, precision = defaultdict[str, float](float), defaultdict[str, float](float), 0.0
    for rows in _mixed_records(checkup, pool):
        blank = np.zeros((len(rows), cohort.shape.outputs), np.float32)
        between = _distances(cohort.inputs["signal"][rows])
        contrasts = {
            name: _by_neighbours(contrast, between)
            for name, contrast in task.contrasts(blank, cohort.targets[rows], cohort.shape).items()
            if min(contrast.low.sum(), contrast.high.sum()) >= FEWEST_BEATS
        }
        if contrasts:
            shares, error = weigh(contrasts, rows)
            precision += error**-2
            for name, share in shares.items():
                weights[name] += share / error**2
                sums[name] += share / error**2 * (1 - 2 * ranking_error(contrasts[name]))
    if not precision:
        return None
    parts = {
        name: WeightedSkill(skill=sums[name] / own, weight=own / precision) for name, own in weights.items()
    }
    return Likeness(value=sum(sums.values()) / precision, error=precision**-0.5, contrasts=parts)


def _mixed_records(checkup: Checkup, pool: Integers) -> list[Integers]:
    """A sample of each of the records that have the most beats outside their commonest class."""
    cohort, rng = checkup.cohort, stream(checkup.config.seed, "likeness", checkup.site)
    strata, records = checkup.config.task.strata(cohort.targets[pool], cohort.shape), cohort.records[pool]
    counts = np.zeros((records.max() + 1, strata.max() + 1), np.int64)
    np.add.at(counts, (records, strata), 1)
    others = np.sort(np.where(counts >= FEWEST_BEATS, counts, 0))[:, :-1].sum(1)
    chosen = [
        records == record for record in np.argsort(-others, kind="stable")[:MOST_RECORDS] if others[record]
    ]
    return [pool[own][probe_rows(strata[own], records[own], MOST_BEATS, rng)] for own in chosen]


def _distances(signals: Floats) -> Floats:
    """Squared, between every two beats. None is near itself."""
    flat = (signals - signals.mean(-1, keepdims=True)).reshape(len(signals), -1)
    squares = np.square(flat).sum(1)
    between: Floats = squares[:, None] + squares - 2 * flat @ flat.T
    np.fill_diagonal(between, np.inf)
    return between


def _by_neighbours(contrast: Contrast, between: Floats) -> Contrast:
    rows = np.flatnonzero(contrast.low | contrast.high)
    nearest = rows[np.argsort(between[:, rows], 1)[:, :NEIGHBOURS]]
    return contrast._replace(scores=contrast.high[nearest].mean(1))
