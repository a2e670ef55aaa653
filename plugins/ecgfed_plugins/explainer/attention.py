from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ecgfed_core.contracts import ATTENTION, Capability, Explainer

if TYPE_CHECKING:
    from torch import Tensor, nn


class Attention(Explainer):
    """The attention that each time step receives inside the model."""

    name = "attention"

    def needs(self) -> Mapping[Capability, str]:
        return {ATTENTION: "Train a model that has attention, such as attention_tcn."}

    def explain(self, network: nn.Module, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        import torch

        with torch.no_grad():
            weights: Tensor = network.attention(*inputs)  # type: ignore[operator]
        if weights.ndim == 3:
            return weights
        # Attention is over time alone, so the leads share each step's weight evenly.
        return weights[:, None].expand_as(inputs[0]) / inputs[0].shape[1]
