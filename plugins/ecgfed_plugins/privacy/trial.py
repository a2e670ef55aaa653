"""Trying a network on made-up inputs, without leaving a trace on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

# Of one example, for each of the network's inputs.
Sizes = Sequence[Sequence[int]]


def tensors_of(layer: nn.Module) -> dict[str, Tensor]:
    """Its own parameters and buffers."""
    return dict([*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)])


@contextmanager
def on_trial(network: nn.Module) -> Iterator[None]:
    """The network in training mode, with shaken weights: a layer at zero would hide those before it."""
    saved = [
        (
            layer,
            dict(vars(layer)),
            [(name, own, own.detach().clone()) for name, own in tensors_of(layer).items()],
        )
        for layer in network.modules()
    ]
    gradients = {parameter: parameter.grad for parameter in network.parameters()}
    generator = torch.Generator().manual_seed(0)
    try:
        with same_draws(network), torch.enable_grad():
            for parameter in gradients:
                if parameter.requires_grad:
                    shake = torch.empty(parameter.shape).uniform_(-0.01, 0.01, generator=generator)
                    parameter.detach().add_(shake.to(parameter))
            network.train()
            yield
    finally:
        for layer, attributes, tensors in saved:
            vars(layer).clear()
            vars(layer).update(attributes)
            for name, tensor, values in tensors:
                tensor.detach().copy_(values)
                if getattr(layer, name) is not tensor:
                    setattr(layer, name, tensor)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient


def same_draws(network: nn.Module) -> Any:
    """A context after which PyTorch's random numbers start again where they were."""
    device = next(network.parameters()).device
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def made_up(network: nn.Module, sizes: Sizes, examples: int, seed: int = 0) -> list[Tensor]:
    """Each example has its own scale. All values are in [0, 1), which is safe even as an index."""
    generator, device = torch.Generator().manual_seed(seed), next(network.parameters()).device
    scales = 0.2 + 0.8 * torch.rand(examples, generator=generator)
    inputs = [torch.rand(examples, *size, generator=generator) for size in sizes]
    return [(own * scales.view(-1, *[1] * (own.dim() - 1))).to(device) for own in inputs]


def activation_bytes(network: nn.Module, sizes: Sizes) -> int:
    """All that one more example makes a forward pass allocate."""
    counts = []
    for inputs in (made_up(network, sizes, examples) for examples in (1, 2)):
        with _Allocations() as allocations:  # type: ignore[no-untyped-call]
            network(*inputs)
        counts.append(allocations.bytes + sum(own.nbytes for own in inputs))
    return max(counts[1] - counts[0], 1)


class _Allocations(TorchDispatchMode):
    bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would otherwise import its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        given = {own.untyped_storage().data_ptr() for own in _dense(args)}
        storages = (own.untyped_storage() for own in _dense(result))
        self.bytes += sum(storage.nbytes() for storage in storages if storage.data_ptr() not in given)
        return result


def _dense(values: Any) -> list[Tensor]:
    values = values if isinstance(values, list | tuple) else [values]
    return [own for own in values if isinstance(own, Tensor) and own.layout == torch.strided]
