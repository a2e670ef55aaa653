import numpy as np
import pytest
import torch

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.contracts import WHOLE_RECORD
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing import ExplainerSuite, ModelSuite
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.explainer.integrated_gradients import IntegratedGradients
from ecgfed_plugins.model.contrast import Contrast
from ecgfed_plugins.model.networks.likeness import Likeness
from ecgfed_plugins.model.networks.rhythm import prematurity
from tests.support import TINY, train

WHOLE = SHAPE.model_copy(update={"samples": 300, "peak": 99})
# 70 ms before R to 100 ms after, and from there to 350 ms in whole steps.
QRS, ST_T = slice(74, 135), slice(135, 224)


class TestContrast(ModelSuite):
    plugin = Contrast()

    def test_needs_the_whole_record(self):
        per_beat = {"name": "opacus", "unit": "beat"}
        with pytest.raises(EcgfedError, match=f"model 'contrast' needs {WHOLE_RECORD.description}"):
            load_config({"model": "contrast", "privacy": per_beat})


class TestExplained(ExplainerSuite):
    plugin, model = IntegratedGradients(steps=4), Contrast()


def beat(width=5.0, t_wave=0.3, p_wave=0.15, shift=0):
    time = np.arange(300) - 99 - shift
    waves = [(p_wave, -70, 4), (1.5, 0, width), (t_wave, 90, 15)]
    trace = sum(height * np.exp(-0.5 * ((time - at) / spread) ** 2) for height, at, spread in waves)
    return torch.tensor(np.stack([trace, -0.6 * trace])[None], dtype=torch.float32)


def test_the_measures_are_correlations_and_ratios_of_variances():
    own, usual = beat(width=9, t_wave=-0.4), beat()
    measures, difference = Likeness(WHOLE)(own, usual)
    own, usual = own[0].numpy(), usual[0].numpy()

    def compare(*pair):
        first, second = (wave - wave.mean(1, keepdims=True) for wave in pair)
        correlation = np.corrcoef(first.ravel(), second.ravel())[0, 1]
        return np.log(1.02 - correlation) / 1.5 + 1, np.log(first.var() / second.var())

    mismatch, growth = compare(own[:, QRS], usual[:, QRS])
    slope_mismatch, slope_growth = compare(*(w[:, QRS][:, 4:] - w[:, QRS][:, :-4] for w in (own, usual)))
    size = usual[:, QRS].var(1).sum()
    departures = [np.log((own - usual)[:, part].var(1).sum() / size) / 2 + 1.5 for part in (QRS, ST_T)]
    expected = [mismatch, slope_mismatch, growth, 2 * (growth - slope_growth), *departures]
    np.testing.assert_allclose(measures[0], expected, atol=2e-3)
    assert measures[0, 3] > 1, "it is wider"
    steps = (own - usual)[:, 74:224].reshape(2, 50, 3).mean(2) / (3 * size**0.5)
    np.testing.assert_allclose(difference[0], steps, atol=1e-3)


@pytest.mark.parametrize("change", [{"shift": -18}, {"shift": 7}, {"shift": 18}, {"p_wave": -0.2}])
def test_a_moved_mark_or_another_p_wave_is_no_difference(change):
    likeness = Likeness(WHOLE)
    torch.testing.assert_close(likeness(beat(**change), beat()), likeness(beat(), beat()))


def test_prematurity_by_hand():
    rr, means = torch.tensor([[0.5, 1.2], [0.5, 1.2]]), torch.tensor([[9, 9, 0.8]] * 2)
    features = prematurity(rr, means, torch.tensor([[0.5, 1.0, 0.125, 0.15], [0.5, 1.0, 0.9, -0.2]]))
    ratios = 2 * np.tanh(np.log([0.625, 1.5, 1, 0.5]) / 0.375)
    np.testing.assert_allclose(features, [[*ratios, -2, -1], [*ratios, 1, -3]], atol=1e-6)


def test_gain_baseline_and_heart_rate_do_not_matter():
    network, own, usual = build_network(Contrast(), WHOLE).eval(), beat(width=9), beat()
    _, rr, means, pattern, _ = sample_inputs(Contrast().inputs(), 1)
    slower = (1.5 * rr, 1.5 * means, pattern * torch.tensor([1.5, 1.5, 1, 1]))
    torch.testing.assert_close(
        network(3 * own + 1, *slower, 3 * usual + 1),
        network(own, rr, means, pattern, usual),
        atol=1e-3,
        rtol=0,
    )


@pytest.mark.parametrize(("rate", "samples"), [(50, 1), (100, 80), (179, 150), (360, 7), (2000, 1500)])
def test_flat_lines_and_any_interval_give_finite_gradients_at_any_rate(rate, samples):
    shape = SHAPE.model_copy(update={"rate": rate, "samples": samples, "peak": samples // 3})
    shape = shape.model_copy(update={"sizes": SHAPE.sizes | {"template": [2, samples]}})
    signal, _, means, pattern, template = (0 * part for part in sample_inputs(Contrast().inputs(), 2, shape))
    rr = torch.tensor([[0.0, 0], [0, 9e4]])
    logits = Contrast().build(shape)(signal.requires_grad_(), rr, means, pattern, template)
    assert logits.isfinite().all() and torch.autograd.grad(logits.sum(), signal)[0].isfinite().all()


@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_noise_acts_in_training_alone(noise):
    network, inputs = build_network(Contrast(noise=noise), SHAPE), sample_inputs(Contrast().inputs(), 3)
    assert torch.equal(network.train()(*inputs), network.eval()(*inputs)) == (not noise)


def test_trains_under_privacy_per_patient():
    pytest.importorskip("opacus")
    privacy = {"name": "opacus", "epsilon": 8.0, "unit": "patient"}
    result = train(TINY | {"model": "contrast", "privacy": privacy}, {"rounds": 1})
    assert 0 < result.metrics["privacy"]["epsilon"] <= 8
