from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import Loss, LossFunction
from ecgfed_plugins.loss.weighting import class_weights, cross_entropy

if TYPE_CHECKING:
    from torch import Tensor


class WeightedCrossEntropy(Loss):
    """Cross-entropy weighted by how rare each class is across all sites."""

    name = "weighted_ce"

    power: float = Field(1.0, ge=0, le=2, description="1 weights by inverse frequency; 0 not at all.")

    def build(self, class_counts: Tensor) -> LossFunction:
        weights = class_weights(class_counts, self.power)
        return lambda logits, labels: weights[labels] * cross_entropy(logits, labels)
