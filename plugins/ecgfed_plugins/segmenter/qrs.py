from collections.abc import Mapping

from pydantic import Field

from ecgfed_core.contracts import Capability, Integers, Recording, Segmenter
from ecgfed_plugins.segmenter.stretches import ADAPTIVE, find_in_stretches

STRETCH_SECONDS = 600


class Qrs(Segmenter):
    """A fast QRS detector that weighs every lead by how clean it is at the time."""

    name = "qrs"

    threshold: float = Field(0.3, gt=0, le=1, description="The weakest beat, as a share of those around it.")
    min_interval: float = Field(0.2, ge=0.1, le=2, description="The least time between beats, in seconds.")

    def needs(self) -> Mapping[Capability, str]:
        return ADAPTIVE

    def find(self, recording: Recording) -> Integers:
        from ecgfed_plugins.segmenter.complexes import find_complexes

        return find_in_stretches(
            lambda signal: find_complexes(signal, recording.rate, self.threshold, self.min_interval),
            recording.signal,
            recording.rate,
            STRETCH_SECONDS,
        )
