"""Whether a network still computes numbers, judged on made-up inputs so that no patient bears on it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ecgfed_core.contracts import Model, Shape
from ecgfed_core.errors import EcgfedError
from ecgfed_core.learning.weights import build_network

TRIAL_BATCH = 4
# No useful model comes near this, and one beyond it is about to overflow on some other input.
LARGEST_LOGIT = 1e12
WAY_OUT = "Lower train.learning_rate, or set train.clip_norm."


class NotFiniteError(EcgfedError):
    """A model's output is NaN or infinite, which is no answer."""


def trial_inputs(shape: Shape, model: Model, batch: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(batch)
    return [0.5 + torch.rand(batch, *shape.size_of(name), generator=generator) for name in model.inputs()]


def has_diverged(network: nn.Module, model: Model, shape: Shape, largest: float = LARGEST_LOGIT) -> bool:
    """Finite weights can overflow too, so the outputs are tried."""
    inputs = trial_inputs(shape, model, TRIAL_BATCH)
    # A network that cannot take these inputs even untrained is not judged by them.
    return not stays_under(largest, network, inputs) and stays_under(
        largest, build_network(model, shape), inputs
    )


@torch.no_grad()
def stays_under(largest: float, network: nn.Module, inputs: Sequence[Tensor]) -> bool:
    device = next(iter(network.state_dict().values())).device
    logits = network.eval()(*(part.to(device) for part in inputs))
    return bool((logits.abs() < largest).all())
