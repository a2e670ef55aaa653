from collections.abc import Callable, Mapping

import numpy as np
from pydantic import Field

from ecgfed_core import hookimpl
from ecgfed_core.contracts import WHOLE_RECORD, Capability, Integers, Recording, Segmenter


class Starter(Segmenter):
    """Takes the tallest deflections of the first lead for R peaks."""

    name = "starter"

    gap: float = Field(0.35, ge=0.1, description="The fewest seconds between two beats.")

    def needs(self) -> Mapping[Capability, str]:
        return {WHOLE_RECORD: "Its threshold comes from the whole record; choose another segmenter."}

    def leads_used(self, recording: Recording) -> tuple[str, ...]:
        return recording.leads[:1]

    def find(self, recording: Recording) -> Integers:
        from scipy.signal import find_peaks  # Imported here, so that `ecgfed --help` stays instant.

        if not len(lead := recording.signal[0]):
            return np.zeros(0, np.int64)
        height = np.abs(lead - np.median(lead))
        peaks, _ = find_peaks(height, np.quantile(height, 0.99) / 2, distance=self.gap * recording.rate)
        return np.asarray(peaks, np.int64)


@hookimpl
def register_segmenters(register: Callable[[type[Segmenter]], None]) -> None:
    register(Starter)
