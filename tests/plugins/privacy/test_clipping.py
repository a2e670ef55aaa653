from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from ecgfed_core import Catalog, load_config
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.privacy.clipping import _looped_rows, clipper_for

MODELS = {model.name: model for model in Catalog().every("model")}
RANDOM_PARTS = {"dropout": 0.0, "noise": 0.0, "augment": False}


class Stranger(nn.Module):
    """A third party's network, which knows nothing of ecgfed's faster routes."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 4, 5))
        self.norm, self.classifier = nn.GroupNorm(2, 4), nn.Linear(4, 3)

    def forward(self, signal):
        return self.classifier(self.norm(self.convolution(signal)).relu().mean(2))


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.classifier, self.gain = nn.Linear(2, 3), nn.Parameter(torch.ones(3))

    def forward(self, signal, rr):
        return self.classifier(signal.std(2)) + self.gain * rr[:, :1]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.attention = (
            nn.LSTM(2, 3, batch_first=True),
            nn.MultiheadAttention(3, 1, batch_first=True),
        )

    def forward(self, signal):
        steps = self.lstm(signal[..., ::20].mT)[0]
        return self.attention(steps, steps, steps)[0].mean(1)


class Borrower(nn.Module):
    """It uses a layer's weights without calling the layer."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 3), nn.Linear(3, 3)

    def forward(self, signal):
        return functional.linear(self.first(signal.std(2)), self.second.weight, self.second.bias)


class PerLead(nn.Module):
    """It folds the leads into the batch, where each would be clipped on its own."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(1, 3, 5)

    def forward(self, signal):
        return self.convolution(signal.flatten(0, 1)[:, None]).amax(2).unflatten(0, (-1, 2)).mean(1)


class TimeFirst(nn.Linear):
    def __init__(self):
        super().__init__(2, 3)

    def forward(self, signal):
        return super().forward(signal.permute(2, 0, 1)).amax(0)


class Mixer(Stranger):
    """In training, each example moves every other."""

    def forward(self, signal):
        return super().forward(signal - signal.amax() if self.training else signal)


STRANGERS = {
    "per lead": PerLead,
    "time first": TimeFirst,
    "stranger": Stranger,
    "two inputs": TwoInputs,
    "recurrent": Recurrent,
    "borrower": Borrower,
}


def prepare(name, count):
    if name in STRANGERS:
        torch.manual_seed(0)
        return STRANGERS[name](), sample_inputs(["signal", "rr"][: 1 + (name == "two inputs")], count)
    options = {key: off for key, off in RANDOM_PARTS.items() if key in MODELS[name].model_fields}
    model = load_config({"model": {"name": name, **options}, "privacy": "opacus"}).model
    network = build_network(model, SHAPE)
    with torch.no_grad():
        for parameter in network.parameters():  # Layers that start at zero would hide those before them.
            parameter.add_(0.01 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0)))
    return network, sample_inputs(model.inputs(), count)


def unit_gradients(network, inputs, labels, group):
    rows = []
    for unit in torch.arange(len(labels)).split(group):
        loss = functional.cross_entropy(network(*(part[unit] for part in inputs)), labels[unit])
        rows.append(
            torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(network.parameters()))])
        )
    return torch.stack(rows)


def clipped_sum(network, inputs, labels, group, clip, autocast=nullcontext):
    with clipper_for(network, [own.shape[1:] for own in inputs], group, clip) as clipper:
        total = torch.zeros(clipper.size)
        clipper.add_to(
            total, inputs, partial(functional.cross_entropy, target=labels, reduction="none"), autocast
        )
    return total


@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("name", [*MODELS, *STRANGERS])
def test_equals_a_plain_loop(name, group):
    (network, inputs), labels = prepare(name, 12), torch.tensor([0, 1, 2, 2, 2, 1, 0, 0, 0, 1, 2, 0])
    total = clipped_sum(network, inputs, labels, group, clip=1e9)
    rows = unit_gradients(network, inputs, labels, group)
    assert (total - rows.sum(0)).norm() < 1e-3 * rows.norm()
    clip = rows.norm(dim=1).median().item()
    expected = (rows * (clip / rows.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)
    assert (clipped_sum(network, inputs, labels, group, clip) - expected).norm() < 1e-3 * clip


def test_one_more_example_moves_the_sum_by_no_more_than_the_clip_even_if_the_network_mixes_them():
    network, (signal,), labels = Mixer(), sample_inputs(["signal"], 12), torch.arange(12) % 3
    signal[-1] *= 50
    fewer, more = (clipped_sum(network, [signal[:count]], labels[:count], 1, 0.1) for count in (11, 12))
    assert 0 < (more - fewer).norm() <= 0.1 * 1.001


@pytest.mark.parametrize("name", MODELS)
def test_no_bundled_network_takes_the_slow_loop(name):
    model = load_config({"model": name, "privacy": "opacus"}).model
    network, sizes = build_network(model, SHAPE), [SHAPE.size_of(own) for own in model.inputs()]
    with clipper_for(network.train(), sizes, 1, 1.0) as clipper:
        assert not hasattr(clipper, "_rows") or getattr(clipper._rows, "func", None) is not _looped_rows
        assert all(layer.training for layer in network.modules())


@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize("name", [*MODELS, "stranger"])
def test_a_unit_is_bounded_in_bf16_too(name, group):
    network, inputs = prepare(name, group)
    bf16 = partial(torch.autocast, "cpu", torch.bfloat16)
    total = clipped_sum(network, inputs, torch.zeros(group, dtype=torch.long), group, 1e-3, bf16)
    assert total.double().norm() == pytest.approx(1e-3, rel=1e-4)


@pytest.mark.parametrize("name", [*MODELS, "stranger"])
def test_a_beat_that_is_not_finite_adds_nothing(name):
    (network, inputs), labels = prepare(name, 3), torch.arange(3)
    expected = clipped_sum(network, [part[1:] for part in inputs], labels[1:], 1, 0.1)
    inputs[0][0] = torch.nan
    assert (clipped_sum(network, inputs, labels, 1, 0.1) - expected).norm() < 1e-4
