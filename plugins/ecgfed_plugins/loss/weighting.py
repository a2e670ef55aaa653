"""Cross-entropy by example, weighted so that rare classes count for more."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return -logits.float().log_softmax(1).gather(1, labels[:, None])[:, 0]


def class_weights(counts: Tensor, power: float) -> Tensor:
    """Frequency to the power of minus `power`, scaled so that the average beat has weight one."""
    counts = counts.clamp(min=1)
    weights = counts**-power
    return weights * counts.sum() / (weights * counts).sum()


def over_known_labels(if_present: Tensor, if_absent: Tensor, targets: Tensor) -> Tensor:
    """Each example's mean over the labels, to which one that its site never recorded adds nothing."""
    return (if_present * (targets == 1) + if_absent * (targets == 0)).mean(1)
