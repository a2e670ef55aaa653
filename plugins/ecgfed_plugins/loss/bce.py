from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import Loss, LossFunction
from ecgfed_plugins.loss.weighting import over_known_labels

if TYPE_CHECKING:
    from torch import Tensor


class BinaryCrossEntropy(Loss):
    """Binary cross-entropy for each label that the record's site recorded."""

    name = "bce"
    targets = "labels"

    power: float = Field(0.0, ge=0, le=1, description="1 gives a label's cases the weight of its controls.")

    def build(self, class_counts: Tensor) -> LossFunction:
        from torch.nn.functional import logsigmoid

        cases, controls = class_counts.clamp(min=1).chunk(2)
        weights = (controls / cases) ** self.power

        def loss(logits: Tensor, targets: Tensor) -> Tensor:
            logits = logits.float()
            return over_known_labels(-weights * logsigmoid(logits), -logsigmoid(-logits), targets)

        return loss
