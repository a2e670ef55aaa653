"""Filters that move nothing in time."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import firwin
from threadpoolctl import ThreadpoolController

from ecgfed_core.contracts import Floats, Integers

# The products are small. More threads gain nothing, and on a busy machine take ten times as long.
_POOLS = ThreadpoolController()


def multiply(left: Floats, right: Floats) -> Floats:
    with _POOLS.limit(limits=1, user_api="blas"):
        product: Floats = left @ right
    return product


class Fir:
    """Centred taps, of which every `step`th output is computed.

    Blocks of samples are multiplied by a matrix of shifted taps, so BLAS does the work.
    """

    def __init__(self, taps: Floats, step: int = 1) -> None:
        self.reach, self.step = len(taps) // 2, step
        outputs = max(-(-len(taps) // step), 16)
        self.block = outputs * step
        self.matrix = np.zeros((2 * self.block, outputs), np.float32)
        for output in range(outputs):
            self.matrix[output * step : output * step + len(taps), output] = taps

    def __call__(self, signal: Floats) -> Floats:
        """Filter a (leads, samples) signal, whose first and last values are held beyond its ends."""
        leads, length = signal.shape
        padded = np.empty((leads, (length // self.block + 2) * self.block), np.float32)
        padded[:, : self.reach] = signal[:, :1]
        padded[:, self.reach : self.reach + length] = signal
        padded[:, self.reach + length :] = signal[:, -1:]
        blocks = padded.reshape(leads, -1, self.block)
        with _POOLS.limit(limits=1, user_api="blas"):
            filtered = blocks[:, :-1] @ self.matrix[: self.block]
            filtered += (
                blocks[:, 1:, : 2 * self.reach] @ self.matrix[self.block : self.block + 2 * self.reach]
            )
        return filtered.reshape(leads, -1)[:, : -(-length // self.step)]


@lru_cache(32)
def band_pass(low: float, high: float, seconds: float, rate: float, step: int = 1) -> Fir:
    """The difference of two low-passes, so that an offset cancels however short the filter."""
    return Fir(_low_taps(high, seconds, rate) - _low_taps(low, seconds, rate), step)


@lru_cache(32)
def low_pass(edge: float, seconds: float, rate: float) -> Fir:
    return Fir(_low_taps(edge, seconds, rate))


def _low_taps(edge: float, seconds: float, rate: float) -> Floats:
    taps: Floats = firwin(2 * round(seconds * rate / 2) + 1, min(edge, 0.45 * rate), fs=rate)
    return taps


@lru_cache(32)
def smoother(seconds: float, rate: float, step: int = 1) -> Fir:
    """A Hann window of exactly this length, however few samples it spans."""
    reach = int(seconds * rate / 2)
    taps: NDArray[Any] = np.cos(np.pi * np.arange(-reach, reach + 1) / (seconds * rate)) ** 2
    return Fir(taps / taps.sum(), step)


@lru_cache(32)
def neighbourhoods(length: int, size: int) -> Integers:
    """The `size` indices around each index. Near an end the window stops moving, so none counts twice."""
    size = min(size, length)
    starts: Integers = (np.arange(length) - size // 2).clip(0, length - size)
    return starts[:, None] + np.arange(size)


def running_median[Number: (np.float32, np.int64)](values: NDArray[Number], size: int) -> NDArray[Number]:
    """Along the last axis."""
    if not values.shape[-1]:
        return values
    windows = values.take(neighbourhoods(values.shape[-1], size), -1)
    windows.sort()
    return windows[..., windows.shape[-1] // 2]
