from ecgfed_core.contracts import Filter
from ecgfed_core.data.recording import Floats


class NoFilter(Filter):
    """The signal as it was recorded."""

    name = "none"

    def apply(self, signal: Floats, rate: float) -> Floats:
        return signal
