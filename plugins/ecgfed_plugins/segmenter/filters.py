"""Filters that move nothing in time."""

from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.signal import firwin
from threadpoolctl import ThreadpoolController

from ecgfed_core.data.recording import Floats

Number = TypeVar("Number", np.float32, np.int64)

# The products are small. More threads gain nothing, and on a busy machine take ten times as long.
_POOLS = ThreadpoolController()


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
            filtered += blocks[:, 1:] @ self.matrix[self.block :]
        return filtered.reshape(leads, -1)[:, : -(-length // self.step)]


@lru_cache(32)
def band_pass(low: float, high: float, seconds: float, rate: float, step: int = 1) -> Fir:
    """The difference of two low-passes, so that an offset cancels however short the filter."""
    length = 2 * round(seconds * rate / 2) + 1
    wide, narrow = (firwin(length, min(edge, 0.45 * rate), fs=rate) for edge in (high, low))
    return Fir(wide - narrow, step)


@lru_cache(32)
def smoother(seconds: float, rate: float, step: int = 1) -> Fir:
    """A Hann window of exactly this length, however few samples it spans."""
    reach = int(seconds * rate / 2)
    taps = np.cos(np.pi * np.arange(-reach, reach + 1) / (seconds * rate)) ** 2
    return Fir(taps / taps.sum(), step)


def running_median(values: NDArray[Number], size: int) -> NDArray[Number]:
    """Along the last axis. Near an end the window stops moving, so that no value counts twice."""
    length = values.shape[-1]
    if not length:
        return values
    size = min(size, length)
    starts = np.minimum(np.maximum(np.arange(length) - size // 2, 0), length - size)
    return np.sort(values[..., starts[:, None] + np.arange(size)])[..., size // 2]
