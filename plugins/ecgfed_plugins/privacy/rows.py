"""Sources of whole gradients for `RowClipper`: one tensor for each trained parameter."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from ecgfed_plugins.privacy.clippers import Losses, Rows, trained_parameters


def own_rows(network: Any, inputs: Sequence[Tensor], losses: Losses) -> list[Tensor]:
    rows = zip(network.parameters(), network.example_gradients(inputs, losses), strict=True)
    return [row for parameter, row in rows if parameter.requires_grad]


def mapped_rows(network: nn.Module, group: int, inputs: Sequence[Tensor], losses: Losses) -> list[Tensor]:
    """Under vmap, each unit runs alone through its own view of the weights, so none can move another."""
    units = len(inputs[0]) // group
    views = {
        own: own.detach().expand(units, *own.shape).requires_grad_() for own in trained_parameters(network)
    }
    # Each place once: PyTorch's own tying does not put back the weights of a layer that has two names.
    places = {
        name: views[parameter]
        for prefix, layer in network.named_modules()
        for name, parameter in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
        if parameter.requires_grad
    }
    forward = torch.vmap(
        partial(torch.func.functional_call, network, tie_weights=False), randomness="different"
    )
    with warnings.catch_warnings():
        # An operation without a rule for vmap runs unit by unit, and says so.
        warnings.filterwarnings("ignore", "There is a performance drop")
        with _unfused(network):
            outputs = forward(places, tuple(part.unflatten(0, (units, group)) for part in inputs))
        total = losses(outputs.reshape(units * group, -1)).sum()
        return list(torch.autograd.grad(total, list(views.values()), materialize_grads=True))


@contextmanager
def _unfused(network: nn.Module) -> Iterator[None]:
    """Attention and recurrence as plain operations, since vmap cannot follow their fused kernels."""
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in network.modules())
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH), _Stepwise() if recurrent else nullcontext():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


class _Stepwise(TorchFunctionMode):
    """Runs recurrent layers by PyTorch's own step-by-step versions."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            return _layer_by_layer(getattr(torch.ops.aten, func.__name__).input.decompose, *args)
        return func(*args, **kwargs or {})


def _layer_by_layer(stepwise: Callable[..., Any], *arguments: Any) -> tuple[Tensor, ...]:
    """Given all layers at once, the step-by-step versions leave out the dropout between them."""
    steps, state, weights, biased, layers, dropout, training, *layout = arguments
    each, ends = len(weights) // layers, []
    # An LSTM's state is a pair.
    starts = (
        state.chunk(layers)
        if isinstance(state, Tensor)
        else zip(*(own.chunk(layers) for own in state), strict=True)
    )
    for layer, start in enumerate(starts):
        steps = torch.dropout(steps, dropout, training) if layer else steps
        steps, *end = stepwise(
            steps, start, weights[layer * each :][:each], biased, 1, 0.0, training, *layout
        )
        ends.append(end)
    return steps, *map(torch.cat, zip(*ends, strict=True))


@contextmanager
def hooked_rows(network: nn.Module) -> Iterator[Rows]:
    """By Opacus's hooks, which also serve networks that vmap cannot run."""
    from opacus import GradSampleModule

    def rows(inputs: Sequence[Tensor], losses: Losses) -> list[Tensor]:
        try:
            losses(hooked(*inputs)).sum().backward()
            return [_sample(parameter, len(inputs[0])) for parameter in trained_parameters(network)]
        finally:
            hooked.zero_grad(set_to_none=True)

    hooked = GradSampleModule(network, loss_reduction="sum")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            yield rows
    finally:
        hooked.to_standard_module()


def _sample(parameter: Any, examples: int) -> Tensor:
    unused = parameter.grad is None
    row: Tensor = parameter.new_zeros(examples, *parameter.shape) if unused else parameter.grad_sample
    return row
