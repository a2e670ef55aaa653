"""What keeps a network from training under DP: anything but gradients that follows the data."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ecgfed_plugins.privacy.clippers import trained_parameters
from ecgfed_plugins.privacy.trial import Sizes, made_up, on_trial, same_draws, tensors_of

LAYERS_NAMED = 3


def problems_of(network: nn.Module, sizes: Sizes) -> list[str]:
    """Whole sentences that name the layers and the way out. The network is left as it was."""
    if not trained_parameters(network):
        return ["The model has no weight to train. Freeze fewer layers."]
    layers: dict[tuple[str, str], list[str]] = {}
    with on_trial(network):
        for name, layer in network.named_modules():
            if fault := _known_fault(layer):
                layers.setdefault((type(layer).__name__, fault), []).append(name)
        try:
            for name, layer, fault in () if layers else _shown_faults(network, sizes):
                layers.setdefault((type(layer).__name__, fault), []).append(name)
        except Exception as error:  # It is anyone's code.
            cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
            return [
                f"The model cannot train on one example alone, as privacy needs ({cause}). "
                "Make it take any batch size."
            ]
    return [f"{_listed(names)} ({kind}) {fault}" for (kind, fault), names in layers.items()]


def _known_fault(layer: nn.Module) -> str | None:
    if isinstance(layer, nn.modules.batchnorm._BatchNorm):
        # One that the network holds in evaluation mode is a fixed scale and shift.
        if layer.training or layer.running_mean is None:
            return "uses statistics of the whole batch, without noise. Use GroupNorm or LayerNorm."
    elif isinstance(layer, nn.modules.instancenorm._InstanceNorm):
        if layer.training and layer.track_running_stats:
            return "keeps statistics of its data without noise. Set track_running_stats=False."
    elif isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
        return "rescales the rows that its data uses, without noise. Remove max_norm."
    return None


def _shown_faults(network: nn.Module, sizes: Sizes) -> Iterator[tuple[str, nn.Module, str]]:
    def outputs_of(seed: int) -> Tensor:
        with same_draws(network):
            outputs: Tensor = network(*made_up(network, sizes, 1, seed))
        if outputs.requires_grad:
            outputs.sum().backward()
            network.zero_grad()
        return outputs.detach()

    layers = dict(network.named_modules())
    before = {
        name: {key: own.clone() for key, own in tensors_of(layer).items()} for name, layer in layers.items()
    }
    first, _, again = map(outputs_of, (0, 1, 0))
    changed = [
        (name, key)
        for name, layer in layers.items()
        for key, own in tensors_of(layer).items()
        if key not in before[name] or not torch.equal(own, before[name][key])
    ]
    # Even a change that reads no data, as in spectral norm, counts the passes and so the units drawn.
    for name, key in dict(changed).items():
        yield (
            name,
            layers[name],
            f"changes '{key}' as it runs, without noise. Keep that fixed, or use another layer.",
        )
    if not changed and not torch.allclose(first, again, 1e-4, 1e-6, equal_nan=True):
        yield (
            "",
            network,
            (
                "gives other outputs when it is run again, so one patient may move another's gradient. "
                "Keep no state between calls, and draw random numbers from PyTorch alone."
            ),
        )


def _listed(names: list[str]) -> str:
    if names == [""]:
        return "The model"
    if len(names) == 1:
        return f"The model's layer '{names[0]}'"
    more = f" and {len(names) - LAYERS_NAMED} more" if len(names) > LAYERS_NAMED else ""
    return f"Each of the model's layers {', '.join(map(repr, names[:LAYERS_NAMED]))}{more}"
