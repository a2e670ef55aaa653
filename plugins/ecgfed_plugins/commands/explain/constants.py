"""The parts of an explanation that are the same for every input, and so say nothing about one patient."""

from dataclasses import dataclass

import numpy as np

from ecgfed_core.contracts import Floats

# Shares are printed in whole per cent, so a smaller difference tells no two patients apart.
TOLERANCE = 0.01
# In even shares. A lead with less stays faint, since magnifying it would draw heat that the model ignores.
FAINTEST = 0.1


@dataclass(frozen=True)
class Constants:
    """Whether the leads' shares of the weight are constant, and whether its course within each lead is."""

    lead_weights: bool = False
    timing: bool = False

    @classmethod
    def of(cls, weights: Floats) -> Constants:
        """From the (inputs, leads, samples) weights of inputs that differ."""
        shares, courses = weights.sum(2), _courses(weights)
        moved = np.abs(courses - courses.mean(0)).sum(2) / 2
        return cls(bool(np.ptp(shares, axis=0).max() < TOLERANCE), bool(moved.max() < TOLERANCE))

    def levelled(self, weights: Floats) -> Floats:
        """With constant shares divided out, so that no lead looks hotter in a patient because of them."""
        if not self.lead_weights:
            return weights
        scaled = weights / weights.sum(2, keepdims=True).clip(FAINTEST / weights.shape[1])
        return np.asarray(scaled / scaled.sum((1, 2), keepdims=True).clip(1e-12), np.float32)

    def heat(self, weights: Floats) -> Floats:
        """What may be drawn on a patient's trace."""
        return np.zeros_like(weights) if self.timing else self.levelled(weights)


def _courses(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(2, keepdims=True).clip(1e-12), np.float32)
