from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ecgfed_core.contracts import Explainer, Model, Shape
from ecgfed_core.learning.trained import TrainedModel
from ecgfed_plugins.commands.explain.cases import Case
from ecgfed_plugins.commands.explain.measures import Batch, measure, scattered, top_steps
from ecgfed_plugins.explainer.integrated_gradients import IntegratedGradients
from ecgfed_plugins.model.compact import Compact

SHAPE = Shape(classes=["low", "raised"], leads=["II", "V1"], rate=250, samples=200, peak=75)
ST = slice(100, 125)


class Linear(Model):
    def build(self, shape):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2 * shape.samples, 2))


class Amplitude(Explainer):
    def explain(self, network, inputs, targets):
        return inputs[0].abs() / inputs[0].abs().sum((1, 2), keepdim=True)


def measured(explainer):
    """On a model that reads the ST segment of V1 alone, beside a far taller QRS."""
    network, weights = Linear().build(SHAPE), torch.zeros(2, 2, SHAPE.samples)
    weights[1, 1, ST] = 2
    network[1].load_state_dict({"weight": weights.flatten(1), "bias": torch.tensor([5.0, 0])})
    model = TrainedModel(
        SimpleNamespace(model=Linear(), seed=0), SHAPE, network, *np.zeros((2, 2), np.float32)
    )
    signals = 0.01 * torch.randn(8, 2, SHAPE.samples, generator=torch.Generator().manual_seed(0))
    signals[:, :, 63:87] += 2
    signals[:, 1, ST] += 0.2
    return measure(model, explainer, [Case("r", [], 0, 1, 1, 1, [signal]) for signal in signals])


def test_a_faithful_explainer_finds_the_planted_reason():
    figures = measured(IntegratedGradients())
    found = figures["called"]["raised"]
    assert found["drop"]["top"] > 0.9 and found["drop"]["random"] < 0.2 and found["drop"]["tallest"] < 0.01
    assert found["regions"] == pytest.approx({"P": 0, "QRS": 0, "ST-T": 1, "Other": 0}, abs=1e-4)
    assert found["lead_weights"] == pytest.approx({"II": 0, "V1": 1}, abs=1e-4)
    assert found["lead_drops"] == pytest.approx({"II": 0, "V1": 1}, abs=0.05)
    assert figures["window"] == {"P": 45 / 200, "QRS": 30 / 200, "ST-T": 95 / 200, "Other": 30 / 200}
    assert figures["randomised_correlation"] < 0.6


def test_an_explainer_that_traces_the_waveform_fails_both_tests():
    figures = measured(Amplitude())
    assert figures["all"]["drop"]["top"] <= figures["all"]["drop"]["random"]
    assert figures["randomised_correlation"] == pytest.approx(1)


def stretches(mask):
    return sorted(sorted(len(list(run)) for hidden, run in groupby(lead) if hidden) for lead in mask)


def test_random_steps_are_as_many_and_as_contiguous_and_go_anywhere():
    rng = np.random.default_rng(0)
    mask = rng.random((3, 30)) < [[0.0], [0.3], [0.6]]
    draws = [scattered(mask, rng) for _ in range(100)]
    assert all(stretches(draw) == stretches(mask) for draw in draws)
    assert np.any(draws, 0).all()


def test_weights_over_time_alone_mask_all_leads_together_and_so_does_their_control():
    rng = np.random.default_rng(0)
    (top,) = top_steps(np.tile(rng.random(50, np.float32), (1, 3, 1)))
    control = scattered(top, rng)
    assert top.sum() == 15 and (top == top[0]).all() and (control == control[0]).all()


def test_masking_covers_the_median_beat_and_evening_out_only_the_rhythm():
    wave, rr, means = torch.tensor([[[1.0, 1, 5]]]), torch.tensor([[0.5, 1.5]]), torch.tensor([[0.75, 2, 2]])
    model = SimpleNamespace(config=SimpleNamespace(model=Compact()))
    batch = Batch(model, [wave, rr, means, 2 * wave], torch.zeros(1))
    masked = [part.flatten().tolist() for part in batch.masked(np.array([False, False, True]))]
    assert masked == [[1, 1, 1], [0.5, 1.5], [0.75, 2, 2], [2, 2, 2]]
    assert [part.flatten().tolist() for part in batch.on_time()[:2]] == [[1, 1, 5], [0.75, 0.75]]
