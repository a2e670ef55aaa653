from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import Loss, LossFunction
from ecgfed_plugins.loss.weighting import cross_entropy

if TYPE_CHECKING:
    from torch import Tensor


class BalancedCrossEntropy(Loss):
    """Trains as if all classes were equally common, even where DP clips each gradient.

    Clipping undoes large class weights. So no weight here is over one, and an offset to the logits in
    training takes out the imbalance that the weights leave (Menon et al., 2021).
    """

    name = "balanced_ce"

    power: float = Field(0.5, ge=0, le=1, description="1 balances by weights alone; 0 by the offset alone.")

    def build(self, class_counts: Tensor) -> LossFunction:
        # A class that no site has counts as the commonest, so that the network learns never to call it.
        counts = class_counts.where(class_counts >= 1, class_counts.max().clamp(min=1))
        weights = (counts.min() / counts) ** self.power
        offsets = (weights * counts).log()
        return lambda logits, labels: weights[labels] * cross_entropy(logits.float() + offsets, labels)
