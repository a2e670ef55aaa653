"""Rounds in which each site adds only its part of the noise, so that only the sum may ever be read.

Every site sends its noised gradient on one fixed scale. With weights of the server's choosing, one site's
patients could count for more than the other sites' noise can hide. docs/privacy.md has the proof.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.contracts import Codec, Guard, LocalTraining, SharedNoise
from ecgfed_core.errors import EcgfedError
from ecgfed_core.learning.weights import lay_out

if TYPE_CHECKING:
    from torch import nn

# A term stays within plus or minus one at a site of up to this many units.
MOST_UNITS = 2**22
# With noise of this many of the codec's steps, rounding a term tells nothing that rounding the sum does not.
LEAST_NOISE_IN_STEPS = 4


def term_of(network: nn.Module, guard: Guard, training: LocalTraining) -> NDArray[np.float64]:
    """In float64 up to the codec, since float32 would round each value on a grid of its own."""
    training.network.train()
    return (lay_out(network, guard.noised_sum(training)) / -MOST_UNITS).clip(-1, 1)


def check_codec(codec: Codec, size: int, guard: Guard, sites: int) -> None:
    """From public figures alone: a site that withheld a term for its size would tell something of it."""
    noise = guard.noise_of_sum() / MOST_UNITS / sites
    if not codec.can_encode(np.ones(size, np.float32)):
        raise EcgfedError("Shared noise needs room for values up to 1. Raise transport.bound.")
    if not codec.step or noise < LEAST_NOISE_IN_STEPS * codec.step:
        raise EcgfedError(
            "The transport rounds too coarsely for each site's part of the noise. "
            'Lower transport.bound to 1, or set privacy.noise = "local".'
        )


def divisor_of(shared: SharedNoise, sites: int, units: int, learning_rate: float) -> float:
    """What turns the sum of the terms into one step down the mean gradient of all `units`."""
    return units / (MOST_UNITS * sites * shared.clip * learning_rate)
