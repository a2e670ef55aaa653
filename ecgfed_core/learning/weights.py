"""A network's weights as one flat vector: the only form in which they are summed or sent."""

from collections.abc import Callable, Mapping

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


def fixed_features(network: nn.Module) -> Callable[..., Tensor] | None:
    """The first stage of a network that has one without trained weights."""
    return getattr(network, "fixed_features", None) if hasattr(network, "trained_part") else None


def trained_part(network: nn.Module) -> nn.Module:
    return network.get_submodule("trained_part") if fixed_features(network) else network


def _shared(network: nn.Module, keep_vars: bool = False) -> list[Tensor]:
    return [own for own in network.state_dict(keep_vars=keep_vars).values() if own.is_floating_point()]


def _places(network: nn.Module, chosen: Callable[[Tensor], bool]) -> NDArray[np.bool_]:
    tensors = _shared(network, keep_vars=True)
    return np.repeat([chosen(tensor) for tensor in tensors], [tensor.numel() for tensor in tensors])


def find_buffers(network: nn.Module) -> NDArray[np.bool_]:
    """For each place in the vector, whether it is in a buffer and not in a parameter."""
    return _places(network, lambda tensor: not isinstance(tensor, nn.Parameter))


def find_moving(network: nn.Module) -> NDArray[np.bool_]:
    """For each place in the vector, whether training can change it. Updates hold only those places."""
    return _places(network, lambda tensor: tensor.requires_grad or not isinstance(tensor, nn.Parameter))


def lay_out(network: nn.Module, values: Mapping[Tensor, Tensor]) -> NDArray[np.float64]:
    """A vector with these values at the places of their parameters, and zero elsewhere."""
    parts = [values.get(tensor, torch.zeros(tensor.shape)) for tensor in _shared(network, keep_vars=True)]
    return np.concatenate([part.cpu().numpy().ravel() for part in parts], dtype=np.float64)


def by_parameter(network: nn.Module, vector: Floats) -> dict[Tensor, Tensor]:
    """Each parameter that trains, with its part of a vector like that of `read_weights`."""
    tensors = _shared(network, keep_vars=True)
    parts = zip(tensors, torch.tensor(vector).split([own.numel() for own in tensors]), strict=True)
    return {own: part.view(own.shape).to(own) for own, part in parts if own.requires_grad}


def read_weights(network: nn.Module) -> Floats:
    return np.concatenate([tensor.cpu().numpy().ravel() for tensor in _shared(network)], dtype=np.float32)


def write_weights(network: nn.Module, weights: Floats) -> None:
    tensors = _shared(network)
    for tensor, part in zip(tensors, torch.tensor(weights).split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))
