"""Updates as whole numbers, whose sum is exact and cannot wrap."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.contracts import Floats, Integers

# A buffer holds statistics of activations, such as a variance, which are far larger than any weight.
BUFFER_RANGE = 2**16


@dataclass(frozen=True)
class FixedPoint:
    """A weight that moves by `bound` becomes `levels`, as does a buffer that moves `BUFFER_RANGE` times that.

    Shares sum to at most one, so if each update is within these limits, then so is any sum.
    """

    bound: float
    levels: int
    buffers: NDArray[np.bool_] | None = None

    def holds(self, update: Floats) -> bool:
        return bool((np.abs(update) <= self._limits()).all())

    def quantise(self, update: Floats, share: float) -> Integers:
        """Rounds up with a chance equal to the fraction, so that sums have no bias, however small the terms.

        The update seeds the draws: they differ between sites and rounds, and a repeated run repeats them.
        """
        rng = np.random.default_rng(int.from_bytes(hashlib.sha256(update.tobytes()).digest()))
        steps = update.astype(np.float64) * (share * self.levels / self._limits())
        whole = np.floor(steps)
        return np.asarray(whole + (rng.random(len(steps)) < steps - whole), np.int64)

    def restore(self, steps: Integers) -> Floats:
        return np.asarray(steps * (self._limits() / self.levels), np.float32)

    def _limits(self) -> NDArray[np.float64] | np.float64:
        bound = np.float64(self.bound)
        return bound if self.buffers is None else np.where(self.buffers, bound * BUFFER_RANGE, bound)
