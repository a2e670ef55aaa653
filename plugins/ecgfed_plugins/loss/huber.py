from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import Loss, LossFunction

if TYPE_CHECKING:
    from torch import Tensor


class Huber(Loss):
    """For a number: the squared error where it is small, and the absolute error beyond (Huber, 1964)."""

    name = "huber"
    targets = "number"

    delta: float = Field(0.25, gt=0, description="Where it turns, in sixths of task.range; 6 is all squared.")

    def build(self, class_counts: Tensor) -> LossFunction:
        from torch.nn.functional import smooth_l1_loss

        return lambda outputs, targets: smooth_l1_loss(
            outputs.float(), targets, reduction="none", beta=self.delta
        )[:, 0]
