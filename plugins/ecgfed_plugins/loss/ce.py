from __future__ import annotations

from typing import TYPE_CHECKING

from ecgfed_core.contracts import Loss, LossFunction
from ecgfed_plugins.loss.weighting import cross_entropy

if TYPE_CHECKING:
    from torch import Tensor


class CrossEntropy(Loss):
    """Plain cross-entropy."""

    name = "ce"

    def build(self, class_counts: Tensor) -> LossFunction:
        return cross_entropy
