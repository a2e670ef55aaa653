"""Dealing units to sites when each class is to be shared in given proportions."""

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.contracts import Integers

# One unit each for training, validation and the test.
FEWEST_UNITS = 3


def deal_by_shares(counts: Integers, shares: NDArray[np.float64], rng: np.random.Generator) -> Integers:
    """`shares` is (classes, sites), each row summing to one.

    A patient has beats of several classes, and goes with the class of which they hold the largest part.
    """
    leading = (counts / np.maximum(counts.sum(0), 1)).argmax(1)
    dealt = np.zeros(len(counts), np.int64)
    for label, row in enumerate(shares):
        units = rng.permutation(np.flatnonzero(leading == label))
        # A random offset rounds each share fairly, where a class has only a few units.
        positions = (np.arange(len(units)) + rng.random()) / max(len(units), 1)
        dealt[units] = np.searchsorted(np.cumsum(row)[:-1], positions)
    sites = shares.shape[1]
    while (sizes := np.bincount(dealt, minlength=sites)).min() < min(FEWEST_UNITS, len(counts) // sites):
        dealt[rng.choice(np.flatnonzero(dealt == sizes.argmax()))] = sizes.argmin()
    return dealt
