from collections.abc import Mapping

from pydantic import Field

from ecgfed_core.contracts import ANNOTATIONS, Capability, Segmenter
from ecgfed_core.data.beats import Beats, cut_beats
from ecgfed_core.data.recording import Annotations, Recording


class Annotation(Segmenter):
    """A window round each annotated R peak; beats without a whole window are dropped."""

    name = "annotation"

    before: int = Field(99, ge=0, le=5000, description="Samples before R.")
    after: int = Field(201, ge=1, le=5000, description="Samples from R on.")

    def needs(self) -> Mapping[Capability, str]:
        return {ANNOTATIONS: "Choose a segmenter that detects beats, or annotated data."}

    def segment(self, recording: Recording) -> Beats:
        return cut_beats(recording, recording.annotations or Annotations.empty(), self.before, self.after)
