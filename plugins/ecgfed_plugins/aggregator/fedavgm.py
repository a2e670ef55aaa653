from collections.abc import Collection

import numpy as np
from pydantic import Field

from ecgfed_core.contracts import BATCH_STATISTICS, Aggregator, Capability, Floats


class FedAvgM(Aggregator):
    """FedAvg with momentum that lasts from round to round (Hsu et al., 2019)."""

    name = "fedavgm"

    momentum: float = Field(0.9, ge=0, lt=1, description="The share of each step that the next one repeats.")
    step_size: float | None = Field(
        None,
        gt=0,
        description="Scale the mean update to this root mean square, in place of train.learning_rate.",
    )

    def rules_out(self) -> Collection[Capability]:
        # Momentum can carry a running variance below zero.
        return {BATCH_STATISTICS}

    def step(self, model: Floats, change: Floats, state: dict[str, Floats]) -> Floats:
        if self.step_size:
            change = change * np.float32(self.step_size / self._recent_size(change, state))
        state["velocity"] = self.momentum * state.get("velocity", 0) + change
        return model + state["velocity"]

    def _recent_size(self, change: Floats, state: dict[str, Floats]) -> float:
        """Noise makes updates larger, so dividing by this slows the steps as much as the noise calls for."""
        square = np.square(change, dtype=np.float64).mean()
        before = np.float64(state["size"][0]) ** 2 if "size" in state else square
        size = np.sqrt(self.momentum * before + (1 - self.momentum) * square)
        state["size"] = np.array([size], np.float32)
        return max(float(size), 1e-20)
