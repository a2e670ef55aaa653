from collections.abc import Mapping

import numpy as np
from pydantic import Field, field_validator

from ecgfed_core import did_you_mean
from ecgfed_core.contracts import WHOLE_RECORD, Capability, Filter, Floats

# The median absolute value of a standard normal variable.
NORMAL_MAD = 0.6745


class Wavelet(Filter):
    """Wavelet shrinkage with the universal threshold (Donoho and Johnstone, 1994), and no baseline."""

    name = "wavelet"

    wavelet: str = Field("db5", description="A discrete wavelet of PyWavelets.")
    levels: int = Field(9, ge=1, le=14, description="What is slower than rate / 2^(levels + 1) is removed.")

    @field_validator("wavelet")
    @classmethod
    def _known_wavelet(cls, name: str) -> str:
        import pywt

        if name not in (known := pywt.wavelist(kind="discrete")):
            raise ValueError(f"there is no wavelet '{name}'. {did_you_mean(name, known)}")
        return name

    def needs(self) -> Mapping[Capability, str]:
        return {WHOLE_RECORD: 'Its threshold comes from the whole record; use filter = "bandpass".'}

    def apply(self, signal: Floats, rate: float) -> Floats:
        import pywt

        length = signal.shape[1]
        if not length:
            return signal
        # Mirror a short record until it is long enough for every level.
        missing = ((pywt.Wavelet(self.wavelet).dec_len - 1) << self.levels) - length
        padded = np.pad(signal, ((0, 0), (0, missing)), "symmetric") if missing > 0 else signal
        baseline, *details = pywt.wavedec(padded, self.wavelet, level=self.levels)
        noise = np.median(np.abs(details[-1]), axis=1, keepdims=True, overwrite_input=True) / NORMAL_MAD
        threshold = (noise * np.sqrt(2 * np.log(length))).astype(np.float32)
        # Level by level and in place, which halves the memory that a day's recording takes.
        cleaned = np.zeros_like(baseline)
        while details:
            detail = details.pop(0)
            detail -= np.clip(detail, -threshold, threshold)
            cleaned = pywt.idwt(cleaned[:, : detail.shape[1]], detail, self.wavelet)
        return np.asarray(cleaned[:, :length], np.float32)
