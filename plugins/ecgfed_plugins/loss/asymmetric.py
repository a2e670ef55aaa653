from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import Loss, LossFunction
from ecgfed_plugins.loss.weighting import over_known_labels

if TYPE_CHECKING:
    from torch import Tensor


class Asymmetric(Loss):
    """Binary focal loss that fades faster for absent labels than for present ones (Ridnik et al., 2021)."""

    name = "asymmetric"
    targets = "labels"

    gamma_present: float = Field(0.0, ge=0, le=10, description="How fast it fades for a label that is there.")
    gamma_absent: float = Field(
        2.0, ge=0, le=10, description="Likewise if absent; equal gammas are focal loss."
    )
    margin: float = Field(
        0.0, ge=0, le=0.5, description="An absent label under this probability costs nothing."
    )

    def build(self, class_counts: Tensor) -> LossFunction:
        from torch.nn.functional import logsigmoid

        def loss(logits: Tensor, targets: Tensor) -> Tensor:
            present, absent = logsigmoid(logits.float()), logsigmoid(-logits.float())
            doubt, excess = absent.exp(), (present.exp() - self.margin).clamp(min=0)
            if self.margin:
                absent = (-excess).log1p()
            # Below gamma 1, the slope is infinite at exactly 0.
            return over_known_labels(
                -present * doubt.clamp(min=1e-12) ** self.gamma_present,
                -absent * excess.clamp(min=1e-12) ** self.gamma_absent,
                targets,
            )

        return loss
