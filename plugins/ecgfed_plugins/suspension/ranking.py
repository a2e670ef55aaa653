"""Samples of a site's rows, how well scores rank them, and how much of that chance would give."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ecgfed_core.contracts import Contrast, Integers

# On each side of a contrast.
FEWEST_EXAMPLES = 3

Contrasts = Mapping[str, Contrast]


def probe_rows(strata: Integers, patients: Integers, most: int, rng: np.random.Generator) -> Integers:
    """A sample that is even across strata and patients."""
    drawn = [np.arange(0)]
    for stratum in np.unique(strata):
        group = rng.permutation(np.flatnonzero(strata == stratum))
        if len(group) >= FEWEST_EXAMPLES:
            by_patient = np.argsort(patients[group], kind="stable")
            owners = patients[group[by_patient]]
            turns = np.arange(len(group)) - np.searchsorted(owners, owners)
            drawn.append(group[by_patient[np.lexsort((by_patient, turns))[:most]]])
    return rng.permutation(np.concatenate(drawn))


def ranking_error(contrast: Contrast) -> float:
    """One minus the AUROC. For small samples."""
    high, low = contrast.scores[contrast.high, None], contrast.scores[contrast.low]
    return float(np.mean(high < low) + np.mean(high == low) / 2)


def weigh(contrasts: Contrasts, patients: Integers) -> tuple[dict[str, float], float]:
    """Each contrast's share in the skill, and the standard error of that skill at chance."""
    sides = {side.tobytes(): side for own in contrasts.values() for side in (own.low, own.high)}
    counts = {key: _effective_count(patients[side]) for key, side in sides.items()}
    keys = {name: (own.low.tobytes(), own.high.tobytes()) for name, own in contrasts.items()}
    precisions = {name: 1 / (1 / counts[low] + 1 / counts[high]) for name, (low, high) in keys.items()}
    weights = {name: precision / sum(precisions.values()) for name, precision in precisions.items()}
    # At chance, 2 AUROC - 1 has a variance of (1/m + 1/n) / 3. A patient's examples are alike, so m and
    # n count patients; and contrasts that share a side are taken to err together.
    shares = defaultdict[bytes, float](float)
    for name, both in keys.items():
        for key in both:
            shares[key] += weights[name]
    return weights, sum(share**2 / (3 * counts[key]) for key, share in shares.items()) ** 0.5


def _effective_count(patients: Integers) -> float:
    """Kish's effective number of patients, which is smaller where a few give most of the examples."""
    examples = np.unique(patients, return_counts=True)[1]
    return float(examples.sum() ** 2 / (examples**2).sum())
