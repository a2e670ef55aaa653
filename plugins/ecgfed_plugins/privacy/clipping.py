"""The sum of clipped gradients, by the fastest route that a network allows.

A unit is `group` examples in a row, and its gradient is their mean.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from opacus import GradSampleModule
from torch import Tensor, nn

from ecgfed_core import EcgfedError

Losses = Callable[[Tensor], Tensor]
Autocast = Callable[[], AbstractContextManager[Any]]
# Of one example, for each of the network's inputs.
Sizes = Sequence[Sequence[int]]
# A GPU is bound by launches, not by its cache.
GPU_FACTOR = 16


class Clipper(ABC):
    def __init__(self, network: nn.Module, group: int, clip: float, at_once: int) -> None:
        self.network, self.group, self.clip = network, group, clip
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.size = sum(parameter.numel() for parameter in self.parameters)
        at_once *= GPU_FACTOR if self.parameters[0].is_cuda else 1
        self.examples_at_once = max(1, at_once // group) * group

    @abstractmethod
    def add_to(self, total: Tensor, inputs: Sequence[Tensor], losses: Losses, autocast: Autocast) -> None:
        """Add these units' clipped gradients to the flat `total`."""

    def set_gradients(self, total: Tensor) -> None:
        for parameter, part in self._parts(total).items():
            parameter.grad = part

    def _parts(self, total: Tensor) -> dict[Tensor, Tensor]:
        parts = total.split([parameter.numel() for parameter in self.parameters])
        return {
            parameter: part.view_as(parameter) for parameter, part in zip(self.parameters, parts, strict=True)
        }

    def _factors(self, squares: Sequence[Tensor]) -> tuple[Tensor, bool]:
        """The scale of each unit's summed gradient, 0 if it is not finite, and whether all are."""
        norms = torch.stack(list(squares)).sum(0).clamp(min=0).sqrt()
        factors = self.clip / norms.clamp(min=self.clip * self.group)
        return factors.nan_to_num(0), bool(norms.isfinite().all())


class RowClipper(Clipper):
    """Works on each example's whole gradient, which `rows` gives for each parameter."""

    def __init__(
        self, network: nn.Module, group: int, clip: float, at_once: int, rows: Callable[..., list[Tensor]]
    ) -> None:
        super().__init__(network, group, clip, at_once)
        self._rows = rows

    def add_to(self, total: Tensor, inputs: Sequence[Tensor], losses: Losses, autocast: Autocast) -> None:
        with autocast():
            rows = [row.reshape(len(row), -1) for row in self._rows(inputs, losses)]
        if self.group > 1:
            rows = [row.unflatten(0, (-1, self.group)).sum(1, dtype=torch.float32) for row in rows]
        # One parameter at a time is in fp32, which keeps the norms exact and the memory low.
        factors, finite = self._factors([row.float().norm(dim=1).square() for row in rows])
        for part in reversed(self._parts(total).values()):
            row = rows.pop().float()
            part.view(-1).addmv_((row if finite else row.nan_to_num()).T, factors)


class LinearClipper(Clipper):
    """For networks whose weights are all in `nn.Linear` layers, with the batch first.

    A unit's gradient there is a product of the layer's inputs and output gradients, so its norm can
    come from their two Gram matrices, without forming it (Goodfellow, 2015; Li et al., 2022).
    """

    def __init__(self, network: nn.Module, group: int, clip: float) -> None:
        super().__init__(network, group, clip, at_once=256)
        self._passes: dict[nn.Linear, list[tuple[Tensor, Tensor]]] = {}

    def record(self, layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        self._passes.setdefault(layer, []).append((inputs[0].detach(), output))
        return output.clone()  # The network may change it in place.

    def add_to(self, total: Tensor, inputs: Sequence[Tensor], losses: Losses, autocast: Autocast) -> None:
        with autocast():
            logits = self.network(*inputs)
        passes, self._passes, units = self._passes, {}, len(logits) // self.group
        outputs = [output for calls in passes.values() for _, output in calls]
        slopes = iter(torch.autograd.grad(losses(logits).sum(), outputs, materialize_grads=True))
        sides = {
            layer: (
                _by_unit([read for read, _ in calls], units),
                _by_unit([next(slopes) for _ in calls], units),
            )
            for layer, calls in passes.items()
        }
        formed = {
            layer: slope.mT @ read for layer, (read, slope) in sides.items() if _cheaper_formed(read, slope)
        }
        squares = []
        for layer, (read, slope) in sides.items():
            if layer in formed:
                squares.append(formed[layer].flatten(1).norm(dim=1).square())
            else:
                squares.append((_gram(read) * _gram(slope)).sum((1, 2)))
            if layer.bias is not None:
                squares.append(slope.sum(1).square().sum(1))
        factors, finite = self._factors(squares)
        tidy = (lambda tensor: tensor) if finite else torch.nan_to_num
        parts = self._parts(total)
        for layer, (read, slope) in sides.items():
            if layer in formed:
                parts[layer.weight].view(-1).addmv_(tidy(formed[layer]).flatten(1).T, factors)
            else:
                parts[layer.weight].addmm_(
                    (tidy(slope) * factors[:, None, None]).flatten(0, 1).T, tidy(read).flatten(0, 1)
                )
            if layer.bias is not None:
                parts[layer.bias].addmv_(tidy(slope.sum(1)).T, factors)


def _by_unit(calls: Sequence[Tensor], units: int) -> Tensor:
    """(units, positions, features) in fp32, over every call of a layer."""
    parts = [call.float().reshape(units, -1, call.shape[-1]) for call in calls]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _cheaper_formed(read: Tensor, slope: Tensor) -> bool:
    positions, inputs, outputs = *read.shape[1:], slope.shape[2]
    return inputs * outputs < positions * (inputs + outputs)


def _gram(rows: Tensor) -> Tensor:
    return rows.square().sum(2, keepdim=True) if rows.shape[1] == 1 else rows @ rows.mT


@contextmanager
def clipper_for(network: Any, sizes: Sizes, group: int, clip: float) -> Iterator[Clipper]:
    """The network's own `example_gradients`, else the linear route, else Opacus's hooks or a loop."""
    if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in network.modules()):
        raise EcgfedError("The model's BatchNorm keeps statistics of its data without noise. Use GroupNorm.")
    with ExitStack() as undo:
        if hasattr(network, "example_gradients"):
            yield RowClipper(network, group, clip, network.examples_at_once, network.example_gradients)
        elif getattr(network, "only_linear_weights", False):
            clipper = LinearClipper(network, group, clip)
            for layer in network.modules():
                if isinstance(layer, nn.Linear):
                    undo.enter_context(layer.register_forward_hook(clipper.record))
            yield clipper
        elif not _hooks_are_right(network, sizes):
            yield RowClipper(network, group, clip, 16, partial(_looped_rows, network))
        else:
            hooked = undo.enter_context(_with_hooks(network))
            yield RowClipper(network, group, clip, 16, partial(_hooked_rows, hooked))


@contextmanager
def _with_hooks(network: nn.Module) -> Iterator[Any]:
    hooked = GradSampleModule(network, loss_reduction="sum")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            yield hooked
    finally:
        hooked.to_standard_module()


def _hooked_rows(hooked: Any, inputs: Sequence[Tensor], losses: Losses) -> list[Tensor]:
    losses(hooked(*inputs)).sum().backward()
    rows = [parameter.grad_sample for parameter in hooked.parameters() if parameter.requires_grad]
    hooked.zero_grad(set_to_none=True)
    return rows


def _hooks_are_right(network: nn.Module, sizes: Sizes) -> bool:
    """Tried on made-up inputs. Hooks go wrong in silence where a network folds leads into the batch, puts
    time first, uses a layer's weights without calling it, or lets one example move another's output.
    """
    device, generator = next(network.parameters()).device, torch.Generator().manual_seed(0)
    inputs, others = (
        [(scale * torch.rand(3, *size, generator=generator)).to(device) for size in sizes] for scale in (1, 5)
    )

    def first_output(rest: Sequence[Tensor]) -> Tensor:
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            output: Tensor = network(*(torch.cat([a[:1], b[1:]]) for a, b in zip(inputs, rest, strict=True)))
        return output[0]

    def losses(outputs: Tensor) -> Tensor:
        return (outputs - 1).square().sum(1)

    if not torch.allclose(first_output(inputs), first_output(others), 1e-4, 1e-6):
        return False
    modes = {layer: layer.training for layer in network.modules()}
    try:
        looped = _looped_rows(network.eval(), inputs, losses)
        with _with_hooks(network) as hooked:
            for layer in modes:  # Opacus's hooks act only in training, and dropout must not.
                layer.training = any(True for _ in layer.parameters(recurse=False))
            rows = _hooked_rows(hooked, inputs, losses)
    except Exception:  # Opacus fails in many ways on layers that it does not know.
        return False
    finally:
        network.zero_grad(set_to_none=True)
        for layer, mode in modes.items():
            layer.training = mode
    slack = 1e-2 * sum(own.square().sum() for own in looped) ** 0.5
    return all(
        isinstance(row, Tensor) and row.shape == own.shape and (row - own).norm() <= slack
        for row, own in zip(rows, looped, strict=True)
    )


def _looped_rows(network: nn.Module, inputs: Sequence[Tensor], losses: Losses) -> list[Tensor]:
    """One example at a time: slow, and right for any network."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    outputs = [network(*own) for own in zip(*(part.split(1) for part in inputs), strict=True)]
    joined = torch.cat(outputs).detach().requires_grad_()
    (slopes,) = torch.autograd.grad(losses(joined).sum(), joined)
    each = [
        torch.autograd.grad(output, parameters, slope, materialize_grads=True)
        for output, slope in zip(outputs, slopes.split(1), strict=True)
    ]
    return [torch.stack(own) for own in zip(*each, strict=True)]
