from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import Loss, LossFunction
from ecgfed_plugins.loss.weighting import class_weights, cross_entropy

if TYPE_CHECKING:
    from torch import Tensor


class Focal(Loss):
    """Cross-entropy that fades for beats already got right (Lin et al., 2017)."""

    name = "focal"

    gamma: float = Field(2.0, ge=0, le=10, description="How fast it fades; 0 is cross-entropy.")
    power: float = Field(0.0, ge=0, le=2, description="Class weights, as in weighted_ce; 0 for none.")

    def build(self, class_counts: Tensor) -> LossFunction:
        weights = class_weights(class_counts, self.power)

        def focal(logits: Tensor, labels: Tensor) -> Tensor:
            entropy = cross_entropy(logits, labels)
            # Below gamma 1, the slope is infinite where the doubt is exactly 0.
            doubt = (-(-entropy).expm1()).clamp(min=1e-12)
            return weights[labels] * doubt**self.gamma * entropy

        return focal
