from collections.abc import Collection

import numpy as np
from pydantic import Field

from ecgfed_core.contracts import BATCH_STATISTICS, Aggregator, Capability, Floats


class FedAdam(Aggregator):
    """Adam on the global model, with the mean update as its gradient (Reddi et al., 2021)."""

    name = "fedadam"

    eta: float = Field(0.03, gt=0, description="The global learning rate.")
    beta_1: float = Field(0.9, ge=0, lt=1, description="How slowly the mean of the changes forgets.")
    beta_2: float = Field(0.99, ge=0, lt=1, description="How slowly the mean of their squares forgets.")
    tau: float = Field(0.001, gt=0, description="Added to the divisor: the larger, the less adaptive.")

    def rules_out(self) -> Collection[Capability]:
        # Momentum can carry a running variance below zero.
        return {BATCH_STATISTICS}

    def step(self, model: Floats, change: Floats, state: dict[str, Floats]) -> Floats:
        state["mean"] = self.beta_1 * state.get("mean", 0) + (1 - self.beta_1) * change
        state["square"] = self.beta_2 * state.get("square", 0) + (1 - self.beta_2) * change**2
        state["steps"] = state.get("steps", np.zeros(1, np.float32)) + 1
        # Flower's bias correction, which counts one step ahead of Adam's.
        ahead = float(state["steps"][0]) + 1
        rate = self.eta * (1 - self.beta_2**ahead) ** 0.5 / (1 - self.beta_1**ahead)
        stepped: Floats = model + rate * state["mean"] / (np.sqrt(state["square"]) + self.tau)
        return stepped
