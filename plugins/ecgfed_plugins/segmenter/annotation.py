from collections.abc import Mapping

from ecgfed_core.contracts import ANNOTATIONS, Annotations, Capability, Integers, Recording, Segmenter


class Annotation(Segmenter):
    """The annotated R peaks."""

    name = "annotation"

    def needs(self) -> Mapping[Capability, str]:
        return {ANNOTATIONS: 'Use segmenter = "qrs", which detects beats.'}

    def find(self, recording: Recording) -> Integers:
        return (recording.annotations or Annotations.empty()).samples
