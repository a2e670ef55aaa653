from collections.abc import Collection

from pydantic import Field

from ecgfed_core.contracts import BATCH_STATISTICS, Aggregator, Capability, Floats


class FedAvgM(Aggregator):
    """FedAvg with momentum that lasts from round to round (Hsu et al., 2019)."""

    name = "fedavgm"

    momentum: float = Field(0.9, ge=0, lt=1, description="The share of each step that the next one repeats.")

    def rules_out(self) -> Collection[Capability]:
        # Momentum can carry a running variance below zero.
        return {BATCH_STATISTICS}

    def step(self, model: Floats, change: Floats, state: dict[str, Floats]) -> Floats:
        state["velocity"] = self.momentum * state.get("velocity", 0) + change
        return model + state["velocity"]
