from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ecgfed_core import hookimpl
from ecgfed_core.contracts import Explainer

if TYPE_CHECKING:
    from torch import Tensor, nn


class Starter(Explainer):
    """The size of the gradient times the signal."""

    name = "starter"

    def explain(self, network: nn.Module, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        import torch  # Imported here, so that `ecgfed --help` stays instant.

        signal = inputs[0].detach().requires_grad_()
        with torch.enable_grad():
            logits = network(signal, *inputs[1:])
            (gradient,) = torch.autograd.grad(logits.gather(1, targets[:, None]).sum(), signal)
        weights = (gradient * signal.detach()).abs() + 1e-12
        return weights / weights.sum((1, 2), keepdim=True)


@hookimpl
def register_explainers(register: Callable[[type[Explainer]], None]) -> None:
    register(Starter)
