from collections.abc import Callable

from pydantic import Field

from ecgfed_core import hookimpl
from ecgfed_core.contracts import Aggregator, Floats


class Starter(Aggregator):
    """Counts sites by the square root of their size, and steps with momentum.

    Override `combine` to see each site's update. That rules out encrypted aggregation.
    """

    name = "starter"

    momentum: float = Field(0.3, ge=0, lt=1, description="How much of the last step carries over.")

    def weight(self, size: int) -> float:
        return float(size**0.5)

    def step(self, model: Floats, change: Floats, state: dict[str, Floats]) -> Floats:
        state["velocity"] = change + self.momentum * state.get("velocity", 0 * change)
        return model + state["velocity"]


@hookimpl
def register_aggregators(register: Callable[[type[Aggregator]], None]) -> None:
    register(Starter)
