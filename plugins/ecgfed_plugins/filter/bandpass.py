from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Filter, Floats


class Bandpass(Filter):
    """A Butterworth band-pass, run forwards and backwards so that no wave moves."""

    name = "bandpass"

    low: float = Field(0.5, gt=0, description="In Hz; removes baseline wander.")
    high: float = Field(40.0, gt=0, description="In Hz; has no effect at or above half the sampling rate.")
    order: int = Field(2, ge=1, le=8, description="Of each pass.")

    @model_validator(mode="after")
    def _is_a_band(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self

    def apply(self, signal: Floats, rate: float) -> Floats:
        from scipy.signal import sosfiltfilt

        if self.low >= rate / 2:
            raise EcgfedError(
                f"filter.low is {self.low:g} Hz, and must be below {rate / 2:g}, half the rate."
            )
        if not signal.size:
            return signal
        sections = _sections(self.order, self.low, self.high, rate)
        # One period of the lowest frequency lets the filter settle before the record starts.
        padding = min(round(rate / self.low), signal.shape[1] - 1)
        return np.asarray(sosfiltfilt(sections, signal, padtype="even", padlen=padding), np.float32)


@lru_cache
def _sections(order: int, low: float, high: float, rate: float) -> NDArray[np.float64]:
    """Designing the filter takes longer than running it over a ten-second record."""
    from scipy.signal import butter

    edges, kind = ((low, high), "bandpass") if high < rate / 2 else (low, "highpass")
    return np.asarray(butter(order, edges, kind, fs=rate, output="sos"))
