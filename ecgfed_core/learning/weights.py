"""A network's weights as one flat vector: the only form in which they are summed or sent."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ecgfed_core.contracts import Model, Shape
from ecgfed_core.data.recording import Floats


def build_network(model: Model, shape: Shape, seed: int = 0) -> nn.Module:
    """A seeded network, leaving the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return model.build(shape)


def _shared(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def find_buffers(network: nn.Module) -> NDArray[np.bool_]:
    """For each place in the vector, whether it is in a buffer and not in a parameter."""
    tensors = [tensor for tensor in network.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
    return np.repeat([not isinstance(t, nn.Parameter) for t in tensors], [t.numel() for t in tensors])


def read_weights(network: nn.Module) -> Floats:
    return np.concatenate([tensor.cpu().numpy().ravel() for tensor in _shared(network)], dtype=np.float32)


def write_weights(network: nn.Module, weights: Floats) -> None:
    tensors = _shared(network)
    for tensor, part in zip(tensors, torch.tensor(weights).split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))
