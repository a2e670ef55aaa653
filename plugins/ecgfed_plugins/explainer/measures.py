from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ecgfed_core.contracts import MEASURES, Capability, Explainer

if TYPE_CHECKING:
    from torch import Tensor


class MeasureContributions(Explainer):
    """What each clinical measure adds to the call, against a record in which all are usual."""

    name = "measures"

    steps: int = Field(
        128, ge=1, le=10_000, description="Gradients taken along the way. For a linear head, one is exact."
    )

    def needs(self) -> Mapping[Capability, str]:
        return {MEASURES: "Train a model that reads such measures, or choose another explainer."}

    def contributions(self, network: Any, features: Tensor, score: Callable[[Tensor], Tensor]) -> Tensor:
        """(batch, measures): integrated gradients of a score of the outputs, from features that are zero."""
        import torch

        slopes = torch.zeros_like(features, dtype=torch.float64)
        for step in range(self.steps):
            with torch.enable_grad():
                point = (features.detach() * (step + 0.5) / self.steps).requires_grad_()
                slopes += torch.autograd.grad(score(network.trained_part(point)).sum(), point)[0]
        each = features.detach() * (slopes / self.steps).to(features.dtype)
        return each.new_zeros(len(each), len(network.measures)).index_add(1, network.measure_of_feature, each)

    def explain(self, network: Any, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        """Even, since a measure belongs to no one moment. `ecgfed explain` shows `contributions` instead."""
        return inputs[0].new_full(inputs[0].shape, 1 / inputs[0].shape[1:].numel())
