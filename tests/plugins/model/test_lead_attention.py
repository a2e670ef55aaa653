import pytest
import torch
from torch.nn import functional

from ecgfed_core.contracts import Shape
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing import ModelSuite
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.model.lead_attention import LeadAttention


class TestLeadAttention(ModelSuite):
    plugin = LeadAttention()


class TestPerBeat(ModelSuite):
    plugin = LeadAttention(per_beat=True)

    def test_only_then_do_lead_weights_depend_on_the_beat(self):
        for model in (self.plugin, LeadAttention()):
            one, other = build_network(model, SHAPE).eval().lead_weights(*sample_inputs(["signal"], 2))
            assert torch.equal(one, other) != model.per_beat


def shape_of(leads, rate, samples, peak):
    return Shape(
        classes=["a", "b"], leads=list(map(str, range(leads))), rate=rate, samples=samples, peak=peak
    )


@pytest.mark.parametrize(
    "sizes", [(12, 360.0, 288, 144), (3, 100.0, 81, 40), (1, 1000.0, 1, 0), (2, 20.0, 16, 1)]
)
def test_any_shape_gives_attention_that_adds_up_to_the_lead_weights(sizes):
    shape = shape_of(*sizes)
    network, (signal,) = (
        build_network(LeadAttention(per_beat=True), shape),
        sample_inputs(["signal"], 3, shape),
    )
    assert network(signal).isfinite().all()
    attention, weights = network.eval().attention(signal), network.lead_weights(signal)
    assert attention.shape == signal.shape
    torch.testing.assert_close(attention.sum(2), weights)
    torch.testing.assert_close(weights.sum(1), torch.ones(3))


def test_training_is_random_only_with_dropout_and_follows_the_seed():
    def logits(dropout, seed):
        torch.manual_seed(seed)
        return build_network(LeadAttention(dropout=dropout), SHAPE).train()(*sample_inputs(["signal"], 4))

    assert torch.equal(logits(0, 1), logits(0, 2)) and torch.equal(logits(0.2, 1), logits(0.2, 1))
    assert not torch.equal(logits(0.2, 1), logits(0.2, 2))


def test_the_level_of_a_lead_changes_nothing():
    network, (signal,) = build_network(LeadAttention(), SHAPE).eval(), sample_inputs(["signal"], 3)
    torch.testing.assert_close(network(signal + torch.tensor([[0.7], [-0.4]])), network(signal))


def test_it_finds_the_one_lead_that_tells_the_class():
    def batch(size):
        signal, labels = 0.1 * torch.randn(size, 6, 80), torch.randint(2, (size,))
        signal[:, 4, 48:56] += 0.3 * labels[:, None]
        return signal, labels

    torch.manual_seed(0)
    network = build_network(LeadAttention(width=8), shape_of(6, 100.0, 80, 40))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(80):
        signal, labels = batch(32)
        functional.cross_entropy(network(signal), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    signal, labels = batch(200)
    assert (network.eval()(signal).argmax(1) == labels).float().mean() > 0.95
    assert network.lead_weights(signal)[:, 4].min() > 0.6
