from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core import hookimpl
from ecgfed_core.contracts import Loss, LossFunction

if TYPE_CHECKING:
    from torch import Tensor


class Starter(Loss):
    """Cross-entropy against labels that are a little unsure."""

    name = "starter"

    smoothing: float = Field(0.05, ge=0, lt=1, description="The share of a label spread over all classes.")

    def build(self, class_counts: Tensor) -> LossFunction:
        from torch.nn.functional import cross_entropy  # Imported here, so that `ecgfed --help` stays instant.

        return lambda logits, labels: cross_entropy(
            logits.float(), labels, reduction="none", label_smoothing=self.smoothing
        )


@hookimpl
def register_losses(register: Callable[[type[Loss]], None]) -> None:
    register(Starter)
