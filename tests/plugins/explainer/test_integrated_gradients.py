import pytest
import torch

from ecgfed_core import load_config
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing import ExplainerSuite
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.explainer.integrated_gradients import IntegratedGradients
from ecgfed_plugins.model.compact import Compact
from ecgfed_plugins.model.spectral_mlp import SpectralMlp


class TestIntegratedGradients(ExplainerSuite):
    plugin = IntegratedGradients(steps=4)
    model = Compact(width=8, hidden=16)


def test_agrees_with_captum_when_the_median_beat_moves_and_the_rhythm_stays():
    captum, model = pytest.importorskip("captum.attr"), Compact(width=8, hidden=16)
    network, inputs = build_network(model, SHAPE).eval(), sample_inputs(model.inputs(), 3)
    signal, rr, rr_means, template = inputs

    def log_odds(signal, template, rr, rr_means):
        return network(signal, rr, rr_means, template).softmax(1).logit()

    waves, targets = (signal, template), torch.arange(3)
    flat = tuple(wave.median(2, keepdim=True).values.expand_as(wave) for wave in waves)
    parts = captum.IntegratedGradients(log_odds).attribute(
        waves, flat, targets, (rr, rr_means), n_steps=16, method="riemann_middle"
    )
    expected = sum(parts).clamp(min=0).float()
    weights = IntegratedGradients(steps=16, noise=0).explain(network, inputs, targets)
    torch.testing.assert_close(weights, expected / expected.sum((1, 2), keepdim=True), atol=1e-4, rtol=0)


def test_a_beat_is_explained_alike_in_any_batch():
    model, explain = SpectralMlp(), IntegratedGradients(steps=4).explain
    network, inputs = build_network(model, SHAPE).eval(), sample_inputs(model.inputs(), 3)
    alone = explain(network, [part[2:] for part in inputs], torch.tensor([2]))
    torch.testing.assert_close(explain(network, inputs, torch.arange(3))[2:], alone)


def test_whole_records_have_their_own_defaults_and_a_given_option_stays():
    beats, records = (load_config(name) for name in ("mitdb", "challenge"))
    assert IntegratedGradients().settled(beats).model_dump() == {"steps": 32, "noise": 0.1}
    assert IntegratedGradients(steps=32).settled(records).model_dump() == {"steps": 32, "noise": 0}


def test_without_evidence_the_weight_is_even():
    weights = IntegratedGradients(steps=1).explain(
        lambda signal: 0 * signal[:, :, 0], [torch.rand(1, 2, 4)], torch.tensor([0])
    )
    assert (weights == 1 / 8).all()
