from collections.abc import Callable

import numpy as np
from pydantic import Field

from ecgfed_core import hookimpl
from ecgfed_core.contracts import Filter, Floats


class Starter(Filter):
    """Limits the amplitude."""

    name = "starter"

    millivolts: float = Field(3.0, gt=0, description="The largest amplitude kept.")

    def apply(self, signal: Floats, rate: float) -> Floats:
        return np.clip(signal, -self.millivolts, self.millivolts)


@hookimpl
def register_filters(register: Callable[[type[Filter]], None]) -> None:
    register(Starter)
