from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from ecgfed_core import Catalog, load_config
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.privacy import clipping
from ecgfed_plugins.privacy.clipping import clipper_for
from ecgfed_plugins.privacy.rows import mapped_rows
from tests.plugins.privacy.strangers import STRANGERS, Mixer, Sequence, transformer

MODELS = {model.name: model for model in Catalog().every("model")}
RANDOM_PARTS = {"dropout": 0.0, "noise": 0.0, "augment": False}
LABELS = torch.tensor([0, 1, 2, 2, 2, 1, 0, 0, 0, 1, 2, 0])
ONE_OF_EACH_ROUTE = ["attention_tcn", "tied", "transformer", "branching", "lstm"]


def bundled(name, count, options):
    options = {key: own for key, own in (options | {"depth": 18}).items() if key in MODELS[name].model_fields}
    task = {"task": "multilabel"} if name in ("measures", "beat_shape") else {}
    config = load_config({"model": {"name": name, **options}, "privacy": "opacus", **task})
    shape = config.shape if task else SHAPE
    return build_network(config.model, shape), sample_inputs(config.model.inputs(), count, shape)


def prepare(name, count):
    if name in STRANGERS:
        torch.manual_seed(0)
        return STRANGERS[name][0](), sample_inputs(["signal", "rr"][: 1 + (name == "two inputs")], count)
    network, inputs = bundled(name, count, RANDOM_PARTS)
    with torch.no_grad():
        for parameter in network.parameters():  # Layers that start at zero would hide those before them.
            parameter.add_(0.01 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0)))
    return network, inputs


def unit_gradients(network, inputs, labels, group):
    rows, trained = [], [parameter for parameter in network.parameters() if parameter.requires_grad]
    for unit in torch.arange(len(labels)).split(group):
        loss = functional.cross_entropy(
            network(*(part[unit] for part in inputs)).view(group, -1), labels[unit]
        )
        parts = torch.autograd.grad(loss, trained, materialize_grads=True)
        rows.append(torch.cat([part.to_dense().flatten() for part in parts]))
    return torch.stack(rows)


def sizes_of(inputs):
    return [own.shape[1:] for own in inputs]


def clipped_sum(network, inputs, labels, group, clip, autocast=nullcontext):
    with clipper_for(network, sizes_of(inputs), group, clip) as clipper:
        total = torch.zeros(clipper.size, device=labels.device)
        for part in torch.arange(len(labels)).split(clipper.examples_at_once):
            losses = partial(functional.cross_entropy, target=labels[part], reduction="none")
            clipper.add_to(total, [own[part] for own in inputs], losses, autocast)
    return total


def route_of(network, sizes, group=1):
    key = clipping._make_of(network), tuple(map(tuple, sizes)), group
    with clipper_for(network, sizes, group, 1.0):
        return clipping._chosen[key][0].__name__.strip("_")


def check_against_a_plain_loop(network, inputs, group):
    """About half of the units are clipped."""
    labels = LABELS.to(inputs[0].device)
    rows = unit_gradients(network, inputs, labels, group)
    clip = rows.norm(dim=1).median().item()
    expected = (rows * (clip / rows.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)
    assert (clipped_sum(network, inputs, labels, group, clip) - expected).norm() < 1e-3 * clip
    # The network is as it was.
    (again,) = unit_gradients(network, [own[:group] for own in inputs], labels[:group], group)
    assert (again - rows[0]).norm() <= 1e-5 * again.norm()
    assert all(type(own) is nn.Parameter and own.grad is None for own in network.parameters())
    assert all(layer.training for layer in network.modules())


@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("name", [*MODELS, *STRANGERS])
def test_equals_a_plain_loop(name, group):
    network, inputs = prepare(name, 12)
    check_against_a_plain_loop(network, inputs, group)
    route = STRANGERS[name][1] if name in STRANGERS else "own" if name == "attention_tcn" else "linear"
    assert route_of(network, sizes_of(inputs), group) == route


FROZEN = {
    "weights": lambda name, place: "weight" in name or "direction" in name,
    "biases": lambda name, place: "bias" in name,
    "first layers": lambda name, place: place < 0.5,
    "last layers": lambda name, place: place >= 0.5,
}


@pytest.mark.parametrize("frozen", FROZEN)
@pytest.mark.parametrize("name", ["attention_tcn", "spectral_mlp", "transformer", "weight norm", "lstm"])
def test_frozen_weights_are_left_out(name, frozen):
    network, inputs = prepare(name, 12)
    parameters = dict(network.named_parameters())
    for place, (key, parameter) in enumerate(parameters.items()):
        parameter.requires_grad_(not FROZEN[frozen](key, place / len(parameters)))
    check_against_a_plain_loop(network, inputs, 3)
    if name in MODELS:
        assert route_of(network, sizes_of(inputs), 3) in ("own", "linear")


def test_a_linear_head_on_any_frozen_layers_takes_the_linear_route():
    network, inputs = prepare("lstm", 12)
    network.requires_grad_(False).classifier.requires_grad_()
    check_against_a_plain_loop(network, inputs, 1)
    assert route_of(network, sizes_of(inputs)) == "linear"


def test_a_networks_own_gradients_are_not_taken_on_trust():
    network, inputs = prepare("weight norm", 12)
    network.examples_at_once = 4
    network.example_gradients = lambda inputs, losses: [
        own.detach().expand(len(inputs[0]), *own.shape) for own in network.parameters()
    ]
    check_against_a_plain_loop(network, inputs, 1)


def test_one_more_example_moves_the_sum_by_no_more_than_the_clip_even_if_the_network_mixes_them():
    network, (signal,), labels = Mixer(), sample_inputs(["signal"], 12), torch.arange(12) % 3
    signal[-1] *= 50
    fewer, more = (clipped_sum(network, [signal[:count]], labels[:count], 1, 0.1) for count in (11, 12))
    assert 0 < (more - fewer).norm() <= 0.1 * 1.001


@pytest.mark.parametrize(
    "make", [partial(transformer, 0.5), lambda: Sequence(nn.GRU(4, 4, 2, batch_first=True, dropout=0.5))]
)
def test_each_unit_has_its_own_dropout_under_vmap(make):
    network, signal = make(), sample_inputs(["signal"], 1)[0].repeat(2, 1, 1)
    assert route_of(network, sizes_of([signal])) == "mapped"
    for training in (True, False):
        rows = mapped_rows(network.train(training), 1, [signal], lambda outputs: outputs.sum(1))[0]
        assert torch.allclose(rows[0], rows[1], atol=1e-6) != training


@pytest.mark.parametrize("name", MODELS)
def test_bundled_networks_keep_their_fast_routes_with_dropout_and_augmentation(name):
    network, inputs = bundled(name, 1, {})
    assert route_of(network, sizes_of(inputs)) in ("own", "linear")


@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("name", dict.fromkeys([*MODELS, *ONE_OF_EACH_ROUTE, "gru", "weight norm"]))
def test_a_unit_is_bounded_in_bf16_too(name, group):
    network, inputs = prepare(name, group)
    bf16 = partial(torch.autocast, "cpu", torch.bfloat16)
    total = clipped_sum(network, inputs, torch.zeros(group, dtype=torch.long), group, 1e-3, bf16)
    assert total.double().norm() == pytest.approx(1e-3, rel=1e-4)


@pytest.mark.parametrize("name", dict.fromkeys([*MODELS, *ONE_OF_EACH_ROUTE]))
def test_a_beat_that_is_not_finite_adds_nothing(name):
    (network, inputs), labels = prepare(name, 3), torch.arange(3)
    expected = clipped_sum(network, [part[1:] for part in inputs], labels[1:], 1, 0.1)
    inputs[0][0] = torch.nan
    assert (clipped_sum(network, inputs, labels, 1, 0.1) - expected).norm() < 1e-4


def test_thousands_of_tiny_examples_go_in_one_pass():
    with clipper_for(nn.Linear(100, 9), [(100,)], 1, 1.0) as clipper:
        assert clipper.examples_at_once > 100_000


@pytest.mark.parametrize(
    ("name", "group"), [("linear in place", 1), ("in place", 1), ("linear in place", 1024)]
)
def test_memory_is_bounded_by_bytes_even_within_one_unit(name, group, monkeypatch):
    monkeypatch.setattr(clipping, "_chosen", {})
    monkeypatch.setitem(clipping.MEMORY, "cpu", memory := 2**21)
    (network, inputs), labels = prepare(name, 1024), torch.arange(1024) % 3
    expected = clipped_sum(network, inputs, labels, group, 1e9)
    with torch.profiler.profile(profile_memory=True) as profile:
        clipped_sum(network, inputs, labels, group, 1e9)
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = torch.tensor([event.nbytes() for event in events]).cumsum(0).max()
    # The sum and a unit's own inputs are the caller's.
    assert memory / 10 < peak < memory + expected.nbytes + group * inputs[0][0].nbytes
    torch.testing.assert_close(
        expected * group / 1024, unit_gradients(network, inputs, labels, 1024)[0], atol=1e-5, rtol=1e-3
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", [*MODELS, *STRANGERS])
def test_equals_a_plain_loop_on_a_gpu(name):
    network, inputs = prepare(name, 12)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        check_against_a_plain_loop(network.cuda(), [own.cuda() for own in inputs], 3)
