"""Which steps the faithfulness check masks. Only steps that were recorded count, or are masked."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from ecgfed_core.contracts import Floats

Mask = NDArray[np.bool_]

MASKED_SHARE = 0.1


def top_steps(weights: Floats, recorded: Mask) -> Mask:
    """A stable order keeps ties together, as where an explainer gives most steps nothing."""
    by_time = np.where(recorded, weights, -1).transpose(0, 2, 1)
    ranks = rankdata(-by_time.reshape(len(weights), -1), "ordinal", axis=1).reshape(by_time.shape)
    counts = (MASKED_SHARE * recorded.sum((1, 2), keepdims=True)).round().clip(1)
    top: Mask = (ranks.transpose(0, 2, 1) <= counts) & recorded
    return top


def scattered(mask: Mask, recorded: Mask, rng: np.random.Generator) -> Mask:
    """One example's masked stretches, each as long as before, at random times and with the leads shuffled.

    Leads that were masked alike stay alike, since a model can read in one lead what another hides.
    """
    control, held = np.zeros_like(mask), np.ix_(recorded.any(1), recorded.any(0))
    leads = [lead.tobytes() for lead in mask[held]]
    distinct = sorted(set(leads))
    patterns = mask[held][[leads.index(lead) for lead in distinct]]
    moved = np.zeros_like(patterns)
    for pattern, row in zip(patterns, moved, strict=True):
        edges = np.flatnonzero(np.diff(pattern, prepend=False, append=False))
        lengths = rng.permutation(edges[1::2] - edges[::2])
        gaps = np.sort(rng.choice(len(row) - lengths.sum() + 1, len(lengths), replace=False))
        for end, length in zip(gaps + lengths.cumsum(), lengths, strict=True):
            row[end - length : end] = True
    control[held] = moved.take(rng.permutation(np.array([*map(distinct.index, leads)], np.int64)), 0)
    return control
