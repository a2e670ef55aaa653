from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import Capability, Floats, Integers, Recording, Segmenter, lead_name
from ecgfed_plugins.segmenter.stretches import ADAPTIVE, find_in_stretches

# BioSPPy's time grows with the square of a signal's length.
STRETCH_SECONDS = 120
# BioSPPy's own low-pass is at half this rate.
LOWEST_RATE = 50


class Hamilton(Segmenter):
    """BioSPPy's Hamilton detector, on one lead (Hamilton, 2002)."""

    name = "hamilton"
    extras: ClassVar[Mapping[str, str]] = {"biosppy": "biosppy", "peakutils": "biosppy"}

    lead: str | None = Field(None, min_length=1, description="If not given, II or else the first lead.")
    low: float = Field(3.0, ge=0.5, le=15, description="In Hz; the band that the detector sees starts here.")
    high: float = Field(20.0, ge=10, description="In Hz; the band ends here, or just below half the rate.")
    equalize: bool = Field(True, description="Even out the sizes of beats before detection.")
    align: bool = Field(True, description="Move each peak to the tip of its main deflection.")
    threshold: float = Field(0.2, ge=0, le=1, description="The weakest beat, as a share of those around it.")
    min_interval: float = Field(0.2, ge=0.1, le=2, description="The least time between beats, in seconds.")

    @model_validator(mode="after")
    def _is_a_band(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self

    def needs(self) -> Mapping[Capability, str]:
        return ADAPTIVE

    def leads_used(self, recording: Recording) -> tuple[str, ...]:
        return (recording.leads[self._row(recording)],)

    def find(self, recording: Recording) -> Integers:
        signal, rate = recording.signal[self._row(recording), None], recording.rate
        if rate <= LOWEST_RATE:
            raise UnusableRecordError("rate too low", f"hamilton needs more than {LOWEST_RATE} Hz.")
        return find_in_stretches(lambda stretch: self._find(stretch, rate), signal, rate, STRETCH_SECONDS)

    def _find(self, signal: Floats, rate: float) -> Integers:
        from ecgfed_plugins.segmenter import hamilton_steps
        from ecgfed_plugins.segmenter.alignment import align
        from ecgfed_plugins.segmenter.filters import band_pass
        from ecgfed_plugins.segmenter.spacing import keep_apart

        band = band_pass(self.low, self.high, 1, rate)(signal)[0]
        peaks = hamilton_steps.detect(hamilton_steps.equalized(band, rate) if self.equalize else band, rate)
        peaks, heights = hamilton_steps.strong_enough(band, rate, peaks, self.threshold)
        if self.align:
            peaks = align(signal, rate, peaks, np.zeros_like(peaks))
        return keep_apart(peaks, heights, self.min_interval * rate, len(band))

    def _row(self, recording: Recording) -> int:
        held, wanted = [lead_name(lead) for lead in recording.leads], lead_name(self.lead or "II")
        if wanted in held:
            return held.index(wanted)
        if self.lead:
            raise UnusableRecordError(f"no usable lead {wanted}", "Set segmenter.lead to one that it has.")
        return 0
