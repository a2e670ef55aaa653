"""The fastest route to a network's clipped gradients, of those that a trial shows to be right.

The order is by rule and not by timing, so that a run repeats exactly.
"""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ecgfed_core import EcgfedError
from ecgfed_plugins.privacy.clippers import (
    Clipper,
    Clipping,
    LinearClipper,
    LoopClipper,
    RowClipper,
    trained_parameters,
)
from ecgfed_plugins.privacy.rows import hooked_rows, mapped_rows, own_rows
from ecgfed_plugins.privacy.suitability import problems_of
from ecgfed_plugins.privacy.trial import Sizes, activation_bytes, made_up, on_trial, same_draws

__all__ = ["Clipper", "clipper_for"]

Route = Callable[[Clipping], AbstractContextManager[Clipper]]

# The bytes that one pass may take.
MEMORY = {"cpu": 2**29, "cuda": 2**32}
# A GPU is bound by launches, not by its cache, so it takes more than a network's `examples_at_once`.
GPU_FACTOR = 16
TRIAL_UNITS = 3

_chosen: dict[Hashable, tuple[Route, int]] = {}


@contextmanager
def clipper_for(network: nn.Module, sizes: Sizes, group: int, clip: float) -> Iterator[Clipper]:
    key = _make_of(network), tuple(map(tuple, sizes)), group
    if key not in _chosen:
        if problems := problems_of(network, sizes):
            raise EcgfedError(" ".join(problems))
        with on_trial(network), warnings.catch_warnings(action="ignore"):
            _chosen[key] = _choose(network, sizes, group)
    route, room = _chosen[key]
    with route(Clipping(network, group, clip, room)) as clipper:
        yield clipper


def _own(clipping: Clipping) -> AbstractContextManager[Clipper]:
    return nullcontext(RowClipper(clipping, partial(own_rows, clipping.network)))


def _linear(clipping: Clipping) -> AbstractContextManager[Clipper]:
    return nullcontext(LinearClipper(clipping))


def _mapped(clipping: Clipping) -> AbstractContextManager[Clipper]:
    return nullcontext(RowClipper(clipping, partial(mapped_rows, clipping.network, clipping.group)))


@contextmanager
def _hooked(clipping: Clipping) -> Iterator[Clipper]:
    with hooked_rows(clipping.network) as rows:
        yield RowClipper(clipping, rows)


def _loop(clipping: Clipping) -> AbstractContextManager[Clipper]:
    return nullcontext(LoopClipper(clipping))


def _choose(network: Any, sizes: Sizes, group: int) -> tuple[Route, int]:
    """A route, and the number of examples for which it has room."""
    parameters, layers = trained_parameters(network), list(network.modules())
    on_gpu = parameters[0].is_cuda
    # The backward pass and the clipping each need about as much again, for activations and for gradients.
    activations, row = 3 * activation_bytes(network, sizes), 3 * sum(own.nbytes for own in parameters)
    memory = MEMORY["cuda" if on_gpu else "cpu"]
    rooms: dict[Route, int] = {}
    if hasattr(network, "example_gradients"):
        wanted = max(network.examples_at_once * (GPU_FACTOR if on_gpu else 1), group)
        rooms[_own] = min(wanted, memory // (activations + row))
    linear = {
        own for layer in layers if isinstance(layer, nn.Linear) for own in layer.parameters(recurse=False)
    }
    if linear.issuperset(parameters):
        rooms[_linear] = memory // activations
    # On a CPU, an LSTM's fused kernel makes the loop the faster.
    if on_gpu or not any(isinstance(layer, nn.LSTM) for layer in layers):
        rooms[_mapped] = memory // (activations + row // group)
        rooms[_hooked] = memory // (activations + row)
    trial = Clipping(network, min(group, 2), 1e-6, 2 * TRIAL_UNITS)
    for route, room in rooms.items():
        if room >= group and _is_right(route, trial, sizes):
            return route, room
    return _loop, memory // activations


def _is_right(route: Route, trial: Clipping, sizes: Sizes) -> bool:
    """Whether it gives what the loop does. A route can go wrong in silence where a network folds leads into
    the batch, puts time first, uses a layer's weights without calling it, or lets examples move each other.
    """
    network = trial.network
    inputs = made_up(network, sizes, TRIAL_UNITS * trial.group)
    # Units of unlike norms show a route that mixes them up.
    weights = 2.0 ** torch.arange(len(inputs[0]), device=inputs[0].device)

    def sum_by(route: Route) -> dict[Tensor, Tensor]:
        with route(trial) as clipper:
            total = weights.new_zeros(clipper.size)
            clipper.add_to(
                total, inputs, lambda outputs: weights * (outputs - 1).square().sum(1), nullcontext
            )
        return clipper.parts(total / trial.clip)

    try:
        network.train()
        if route is _mapped:
            sum_by(route)  # Some layers defeat vmap only in training.
        elif _mixes(network, sizes):
            return False
        with _without_chance(network, keep_hooks=route is _hooked):
            found, expected = sum_by(route), sum_by(_loop)
    except Exception:  # vmap and Opacus fail in many ways on what they do not know.
        return False
    return any(own.any() for own in expected.values()) and all(
        (found[parameter] - own).norm() <= 0.02 * own.norm() + 1e-4 for parameter, own in expected.items()
    )


def _mixes(network: nn.Module, sizes: Sizes) -> bool:
    """Whether an example's output depends on those before or after it."""
    inputs, outputs = made_up(network, sizes, 3), []
    for others in (inputs, [own.square() for own in inputs], [own.sqrt() for own in inputs]):
        batch = [torch.stack([other[0], own[1], other[2]]) for own, other in zip(inputs, others, strict=True)]
        with torch.no_grad(), same_draws(network):
            outputs.append(network(*batch)[1])
    return not all(torch.allclose(own, outputs[0], 1e-4, 1e-6) for own in outputs)


@contextmanager
def _without_chance(network: nn.Module, keep_hooks: bool) -> Iterator[None]:
    """No dropout, and none of a GPU's short cuts in precision."""
    network.eval()
    recurrent = {layer: layer.dropout for layer in network.modules() if isinstance(layer, nn.RNNBase)}
    # Opacus's hooks act only in training, and so does cuDNN's backward pass through a recurrent layer.
    for layer in network.modules():
        if keep_hooks and any(own.requires_grad for own in layer.parameters(recurse=False)):
            layer.training = not isinstance(layer, nn.modules.batchnorm._BatchNorm)
    for layer in recurrent:
        layer.training, layer.dropout = True, 0.0
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        for layer, dropout in recurrent.items():
            layer.dropout = dropout


def _make_of(network: nn.Module) -> Any:
    """Equal for networks built alike, as every site's is, so that one trial serves them all."""
    layers = tuple(
        (name, type(layer), *((key, repr(own)) for key, own in vars(layer).items() if _is_setting(key, own)))
        for name, layer in network.named_modules(remove_duplicate=False)
    )
    return layers, tuple(
        (name, own.shape, own.requires_grad, own.device) for name, own in network.named_parameters()
    )


def _is_setting(key: str, value: object) -> bool:
    return key not in _BOOKKEEPING and not key.startswith("_flat_weight") and not isinstance(value, Tensor)


_BOOKKEEPING = frozenset(vars(nn.Module()))
