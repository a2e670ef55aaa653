"""Starting from another run's model: a new head for other outputs, and layers that stay as they are."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

import torch
from torch import nn

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Shape
from ecgfed_core.errors import EcgfedError, did_you_mean
from ecgfed_core.learning.soundness import trial_inputs
from ecgfed_core.learning.weights import build_network, fixed_features, trained_part
from ecgfed_core.seeds import derive_seed
from ecgfed_core.storage import load_arrays
from ecgfed_core.store.folder import RunFolder


def network_to_train(config: RunConfig, shape: Shape, seed: int = 0) -> nn.Module:
    """With the layers that the run names frozen."""
    network = build_network(config.model, shape, seed)
    if not config.freeze:
        return network
    parameters = dict(network.named_parameters())
    if config.freeze is True:
        frozen = parameters.keys() - _head_of(network, config, shape)
    else:
        frozen = {name for layer in config.freeze for name in _parameters_of(layer, list(parameters))}
    for name in frozen:
        parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise EcgfedError("freeze leaves nothing to train. Name fewer layers, or set it to true.")
    return network


def initial_network(
    config: RunConfig, shape: Shape, note: Callable[[str], None] = lambda text: None
) -> nn.Module:
    network = network_to_train(config, shape, derive_seed(config.seed, "init"))
    if config.init_from is None:
        config.model.initialise(network)
    elif new := _take_over(network, config, shape):
        note(f"The initial model had no output for {', '.join(new)}, so that part starts untrained.")
    inputs = trial_inputs(shape, config.model, 1)
    if features := fixed_features(network):
        _check_each_alone(features, trial_inputs(shape, config.model, 3))
        inputs = [features(*inputs)]
    for problem in config.privacy.network_problems(trained_part(network), [own.shape[1:] for own in inputs]):
        raise EcgfedError(f"{config.privacy.title}: {problem}")
    return network


@torch.no_grad()
def _check_each_alone(features: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> None:
    """Else one patient would move the others' gradients, past any clipping."""
    beside_others = [torch.cat([3 * own[:1], own[1:2], own[2:].square()]) for own in inputs]
    if not torch.allclose(features(*inputs)[1], features(*beside_others)[1], 1e-3, 1e-4, equal_nan=True):
        raise EcgfedError("The model's fixed_features mixes the examples of a batch. Compute each alone.")


def _take_over(network: nn.Module, config: RunConfig, shape: Shape) -> list[str]:
    """Load the weights of `init_from`, and give the outputs that it has none for."""
    source = f"init_from: {config.init_from}"
    arrays, notes = load_arrays(RunFolder(Path(config.init_from or "")).finished_model())
    stored, own = Shape(**notes["shape"]), network.state_dict()
    for key, value, wanted in stored.differences(shape):
        if key not in ("unit", "classes"):
            raise EcgfedError(f"{source} has {key} {value}, and this run {wanted}. Match them.")
    taken = {name: torch.tensor(array) for name, array in arrays.items()}
    places = {name.casefold(): place for place, name in enumerate(stored.classes)}
    kept = {
        row: places[name.casefold()] for row, name in enumerate(shape.classes) if name.casefold() in places
    }
    head = _head_of(network, config, shape) & taken.keys() if stored.classes != shape.classes else set()
    # Where each output has a row of its own in the head, one that both runs name keeps it.
    if any((len(taken[name]), len(own[name])) != (stored.outputs, shape.outputs) for name in head):
        kept = {}
    for name in head:
        old, taken[name] = taken[name], own[name].clone()
        if kept and old.shape[1:] == own[name].shape[1:]:
            taken[name][list(kept)] = old[list(kept.values())]
    try:
        network.load_state_dict(taken)
    except RuntimeError:
        raise EcgfedError(
            f"{source} has another model than {config.model.title}, or other options for it. "
            "Copy the model table of its config.toml into this run."
        ) from None
    return [name for row, name in enumerate(shape.classes) if row not in kept]


def _head_of(network: nn.Module, config: RunConfig, shape: Shape) -> set[str]:
    """The names of the tensors whose size follows the number of outputs."""
    wider = build_network(config.model, shape.model_copy(update={"classes": [*shape.classes, "one more"]}))
    sizes = {name: tensor.shape for name, tensor in wider.state_dict().items()}
    return {name for name, tensor in network.state_dict().items() if sizes.get(name) != tensor.shape}


def _parameters_of(layer: str, names: list[str]) -> list[str]:
    if found := [name for name in names if fnmatchcase(name, layer) or fnmatchcase(name, f"{layer}.*")]:
        return found
    layers = dict.fromkeys(".".join(name.split(".")[: layer.count(".") + 1]) for name in names)
    raise EcgfedError(f"freeze: the model has no layer '{layer}'. {did_you_mean(layer, layers)}")
