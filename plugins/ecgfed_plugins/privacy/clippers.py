"""Ways to sum clipped gradients. A unit is `group` examples in a row, and its gradient is their mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

Losses = Callable[[Tensor], Tensor]
Autocast = Callable[[], AbstractContextManager[Any]]
Rows = Callable[[Sequence[Tensor], Losses], list[Tensor]]


@dataclass(frozen=True)
class Clipping:
    """What to clip, and how many examples fit in memory at once."""

    network: nn.Module
    group: int
    clip: float
    room: int


def trained_parameters(network: nn.Module) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


class Clipper(ABC):
    """Frozen parameters have no place in its sums."""

    def __init__(self, clipping: Clipping) -> None:
        self.network, self.group, self.clip = clipping.network, clipping.group, clipping.clip
        self.parameters = trained_parameters(self.network)
        self.size = sum(parameter.numel() for parameter in self.parameters)
        self.examples_at_once = max(1, clipping.room // self.group) * self.group

    @abstractmethod
    def add_to(self, total: Tensor, inputs: Sequence[Tensor], losses: Losses, autocast: Autocast) -> None:
        """Add these units' clipped gradients to the flat `total`."""

    def set_gradients(self, total: Tensor) -> None:
        for parameter, part in self.parts(total).items():
            parameter.grad = part

    def parts(self, total: Tensor) -> dict[Tensor, Tensor]:
        parts = total.split([parameter.numel() for parameter in self.parameters])
        return {
            parameter: part.view_as(parameter) for parameter, part in zip(self.parameters, parts, strict=True)
        }

    def _factors(self, squares: Sequence[Tensor]) -> tuple[Tensor, bool]:
        """The scale of each unit's summed gradient, 0 if it is not finite, and whether all are."""
        norms = torch.stack(list(squares)).sum(0).clamp(min=0).sqrt()
        factors = self.clip / norms.clamp(min=self.clip * self.group)
        return factors.nan_to_num(0), bool(norms.isfinite().all())


class LoopClipper(Clipper):
    """An ordinary backward pass for each unit: right for any network, and for a unit of any size."""

    def __init__(self, clipping: Clipping) -> None:
        super().__init__(clipping)
        self._room = max(1, clipping.room)

    def add_to(self, total: Tensor, inputs: Sequence[Tensor], losses: Losses, autocast: Autocast) -> None:
        count, gradient = len(inputs[0]), torch.empty_like(total)
        # Backward passes add up in these views.
        self.set_gradients(gradient)
        for first in range(0, count, self.group):
            gradient.zero_()
            for start in range(first, first + self.group, self._room):
                stop = min(start + self._room, first + self.group)
                with autocast():
                    outputs = self.network(*(part[start:stop] for part in inputs)).reshape(stop - start, -1)
                if outputs.requires_grad:
                    # The losses are of the whole batch, and each is blind to the other rows.
                    padded = nn.functional.pad(outputs, (0, 0, start, count - stop))
                    losses(padded)[start:stop].sum().backward()
            factor, finite = self._factors([gradient.square().sum()])
            if finite:
                total.addcmul_(gradient, factor)
        self.network.zero_grad()


class RowClipper(Clipper):
    """Works on whole gradients. `rows` gives each trained parameter's, by example or by unit."""

    def __init__(self, clipping: Clipping, rows: Rows) -> None:
        super().__init__(clipping)
        self._rows = rows

    def add_to(self, total: Tensor, inputs: Sequence[Tensor], losses: Losses, autocast: Autocast) -> None:
        units = len(inputs[0]) // self.group
        with autocast():
            rows = [row.reshape(len(row), -1) for row in self._rows(inputs, losses)]
        if len(rows[0]) > units:
            rows = [row.unflatten(0, (units, self.group)).sum(1, dtype=torch.float32) for row in rows]
        # One parameter at a time is in fp32, which keeps the norms exact and the memory low.
        factors, finite = self._factors([row.float().norm(dim=1).square() for row in rows])
        for part in reversed(self.parts(total).values()):
            row = rows.pop().float()
            part.view(-1).addmv_((row if finite else row.nan_to_num()).T, factors)


class LinearClipper(Clipper):
    """For networks whose trained weights are all in `nn.Linear` layers, with the batch first.

    A unit's gradient there is a product of the layer's inputs and output gradients, so its norm can
    come from their two Gram matrices, without forming it (Goodfellow, 2015; Li et al., 2022).
    """

    def add_to(self, total: Tensor, inputs: Sequence[Tensor], losses: Losses, autocast: Autocast) -> None:
        weights, biases = self._sides(inputs, losses, autocast)
        rows = {weight: slope.mT @ read for weight, (read, slope) in weights.items() if _formed(read, slope)}
        products = {weight: sides for weight, sides in weights.items() if weight not in rows}
        rows |= biases
        squares = [row.flatten(1).norm(dim=1).square() for row in rows.values()]
        squares += [(_gram(read) * _gram(slope)).sum((1, 2)) for read, slope in products.values()]
        if not squares:
            return
        factors, finite = self._factors(squares)
        tidy = (lambda tensor: tensor) if finite else torch.nan_to_num
        parts = self.parts(total)
        for parameter, row in rows.items():
            parts[parameter].view(-1).addmv_(tidy(row).flatten(1).T, factors)
        for weight, (read, slope) in products.items():
            scaled = tidy(slope) * factors[:, None, None]
            parts[weight].addmm_(scaled.flatten(0, 1).T, tidy(read).flatten(0, 1))

    def _sides(
        self, inputs: Sequence[Tensor], losses: Losses, autocast: Autocast
    ) -> tuple[dict[Tensor, tuple[Tensor, Tensor]], dict[Tensor, Tensor]]:
        """By unit: what each trained weight read and the slopes of its outputs, and each bias's gradient."""
        calls: list[tuple[nn.Linear, Tensor, Tensor]] = []

        def record(layer: nn.Linear, read: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if output.requires_grad:
                calls.append((layer, read[0].detach(), output))
            return output.clone()  # The network may change it in place.

        with ExitStack() as hooks, autocast():
            for layer in self.network.modules():
                if isinstance(layer, nn.Linear) and trained_parameters(layer):
                    hooks.enter_context(layer.register_forward_hook(record))
            logits = self.network(*inputs)
        if not calls:
            return {}, {}
        outputs, units = [output for *_, output in calls], len(logits) // self.group
        slopes = torch.autograd.grad(losses(logits).sum(), outputs, materialize_grads=True)
        # By parameter and not by layer, since layers may share one.
        uses: dict[Tensor, list[tuple[Tensor, Tensor]]] = {}
        biases: dict[Tensor, Tensor] = {}
        for (layer, read, _), slope in zip(calls, slopes, strict=True):
            if layer.weight.requires_grad:
                uses.setdefault(layer.weight, []).append((read, slope))
            if layer.bias is not None and layer.bias.requires_grad:
                biases[layer.bias] = _by_unit([slope], units).sum(1) + biases.get(layer.bias, 0)
        weights = {
            weight: (_by_unit([read for read, _ in own], units), _by_unit([slope for _, slope in own], units))
            for weight, own in uses.items()
        }
        return weights, biases


def _by_unit(calls: Sequence[Tensor], units: int) -> Tensor:
    """(units, positions, features) in fp32, over every call of a layer."""
    parts = [call.float().reshape(units, -1, call.shape[-1]) for call in calls]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _formed(read: Tensor, slope: Tensor) -> bool:
    """Whether a unit's gradient is cheaper to form than the Gram matrices are."""
    positions, inputs, outputs = *read.shape[1:], slope.shape[2]
    return inputs * outputs < positions * (inputs + outputs)


def _gram(rows: Tensor) -> Tensor:
    return rows.square().sum(2, keepdim=True) if rows.shape[1] == 1 else rows @ rows.mT
