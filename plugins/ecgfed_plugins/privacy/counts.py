"""A site's size and class counts, with noise. Each unit counts once, whatever its number of examples."""

import math
from typing import NamedTuple

import numpy as np

from ecgfed_core.contracts import Integers
from ecgfed_plugins.privacy.entropy import Entropy

# A unit's counts are whole multiples of one over this, so that rounding cannot betray a noised sum.
GRID = 2**20
# Of what Gaussian counts may cost, for the size.
SIZE_SHARE = 1 / 3


class Counts(NamedTuple):
    """A size below its noise is raised to it. Counts are not, so that those of many sites add up rightly."""

    size: int
    class_counts: list[float]
    counts_noise: float
    size_raised_by: int


def unit_shares(counts: Integers, units: Integers, most: int) -> Integers:
    """Each unit's mean row of `counts` over `most`, in steps of the grid. No row adds up to more than one."""
    lengths = np.bincount(units)
    sums = np.zeros((len(lengths), counts.shape[1]), np.int64)
    np.add.at(sums, units, counts.clip(0, 1))
    shares: Integers = sums * GRID // np.maximum(sums.sum(1), lengths * most)[:, None]
    return shares


def with_laplace_noise(shares: Integers, most: int, epsilon: float, entropy: Entropy) -> Counts:
    """The size is the sum. Where a row can hold several ones, a last column fills it up to one."""
    totals = shares.sum(0)
    if most > 1:
        totals = np.append(totals, len(shares) * GRID - totals.sum())
    noised = (totals + entropy.laplace(len(totals), GRID / epsilon)) / GRID
    size = max(drawn := round(noised.sum()), math.ceil(1 / epsilon))
    return Counts(size, (most * noised[: shares.shape[1]]).tolist(), most / epsilon, size - drawn)


def with_gaussian_noise(shares: Integers, most: int, noise: float, entropy: Entropy) -> Counts:
    """As private as one Gaussian mechanism with this noise multiplier. A unit's counts are √most long."""
    of_size, of_counts = noise / math.sqrt(SIZE_SHARE), noise * math.sqrt(most / (1 - SIZE_SHARE))
    draws = entropy.exact_normal(1 + shares.shape[1])
    counts = (most * shares.sum(0) / GRID + of_counts * draws[1:]).round(2)
    size = max(drawn := round(len(shares) + of_size * draws[0]), math.ceil(of_size))
    return Counts(size, counts.tolist(), of_counts, size - drawn)
