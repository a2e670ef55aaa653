from ecgfed_core.contracts import Filter, Floats


class NoFilter(Filter):
    """The signal as it was recorded."""

    name = "none"

    def apply(self, signal: Floats, rate: float) -> Floats:
        return signal
