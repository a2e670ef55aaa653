from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Explainer, Shape
from ecgfed_plugins.commands.explain.batch import Batch
from ecgfed_plugins.commands.explain.faithfulness import measure
from ecgfed_plugins.commands.explain.masks import scattered, top_steps
from ecgfed_plugins.explainer.integrated_gradients import IntegratedGradients
from ecgfed_plugins.model.compact import Compact
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel
from tests.plugins.commands.explain.planted import answered, planted

SHAPE = Shape(classes=["low", "raised"], leads=["II", "V1"], rate=250, samples=200, peak=75)
STRIP = SHAPE.model_copy(update={"classes": ["wide", "raised"], "peak": 0, "example": "window"})
QRS, ST = slice(63, 87), slice(100, 125)


class Amplitude(Explainer):
    name = "amplitude"

    def explain(self, network, inputs, targets):
        return inputs[0].abs() / inputs[0].abs().sum((1, 2), keepdim=True)


def signals():
    noise = 0.01 * torch.randn(8, 1, 2, SHAPE.samples, generator=torch.Generator().manual_seed(0))
    noise[..., QRS] += 2
    noise[..., 1, ST] += 0.2
    return noise


def figures_of(question, explainer, *fields):
    answers = [answered(question, *inputs) for inputs in zip(signals(), *fields, strict=True)]
    cases = [case for answer in answers for case in question.cases(answer)]
    return measure(question, explainer, question.measured(cases, 8))


def measured(explainer):
    """On a model that reads the ST segment of V1 alone, beside a far taller QRS."""
    weights = torch.zeros(2, 2, SHAPE.samples)
    weights[1, 1, ST] = 2
    return figures_of(planted(SingleLabel(), SHAPE, weights, [5.0, 0]), explainer)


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
    assert figures["randomised_correlation"] == pytest.approx(1) and not figures["all"]["passes"]


def test_each_label_has_its_own_reason_even_where_another_is_likelier():
    weights = torch.zeros(2, 2, SHAPE.samples)
    weights[0, 0, QRS], weights[1, 1, ST] = 0.5, 2
    question = planted(Multilabel(), STRIP, weights, [-5.0, -5])
    found = figures_of(question, IntegratedGradients())["called"]
    assert found["wide"]["lead_weights"] == pytest.approx({"II": 1, "V1": 0}, abs=1e-4)
    assert found["raised"]["lead_weights"] == pytest.approx({"II": 0, "V1": 1}, abs=1e-4)
    assert all(own["drop"]["top"] > 0.95 and own["passes"] for own in found.values())
    assert not figures_of(question, Amplitude())["called"]["raised"]["passes"]


def test_a_number_drops_in_its_own_units_and_in_both_directions():
    """An output of 1 is 20 years. The ST segment adds 25 x 0.2 x 0.1, and the QRS takes 24 x 2 x 0.005."""
    weights = torch.zeros(1, 2, SHAPE.samples)
    weights[0, 1, ST], weights[0, 0, QRS] = 0.1, -0.005
    question = planted(Regression(), STRIP.model_copy(update={"classes": ["age"]}), weights, [0.0])
    figures = figures_of(question, IntegratedGradients())
    drops = {name: own["drop"]["top"] for name, own in figures["called"].items()}
    assert drops == pytest.approx({"higher age": 10, "lower age": 4.8}, abs=0.2)
    assert figures["all"]["passes"] and figures["all"]["probability"] is None
    assert not figures_of(question, Amplitude())["all"]["passes"]


def test_a_field_is_measured_by_shuffling_it_and_is_unknown_with_one_value():
    shape = STRIP.model_copy(update={"classes": ["age"]})
    question = planted(Regression(), shape, torch.zeros(1, 2, SHAPE.samples), [0.0], fields=("sex",))
    varied = figures_of(question, IntegratedGradients(steps=1), torch.arange(8.0).view(8, 1, 1) % 2)
    # Half of the shuffles change it, by an output of 1.
    assert varied["all"]["field_changes"]["sex"] == pytest.approx(10, abs=3) and not varied["all"]["passes"]
    same = figures_of(question, IntegratedGradients(steps=1), torch.ones(8, 1, 1))
    assert same["all"]["field_changes"] == {"sex": None}


@pytest.mark.parametrize("spoil", [torch.Tensor.detach, lambda signal: (0 * signal).sqrt()])
def test_a_network_without_a_gradient_is_refused_by_name(spoil):
    question = planted(Multilabel(), STRIP, torch.ones(2, 2, SHAPE.samples), [1.0, 1])
    question.model.network.register_forward_pre_hook(lambda _, inputs: spoil(inputs[0]))
    with pytest.raises(EcgfedError, match="explainer 'integrated_gradients' cannot explain model 'linear'"):
        figures_of(question, IntegratedGradients(steps=1))


def test_padding_and_missing_leads_are_neither_masked_nor_counted():
    rng, recorded = np.random.default_rng(0), np.zeros((1, 3, 100), bool)
    recorded[:, [0, 2], :50] = True
    (top,) = top_steps(rng.random(recorded.shape) + ~recorded, recorded)
    draws = np.array([scattered(top, recorded[0], rng) for _ in range(200)])
    assert top.sum() == 10 and (draws.sum((1, 2)) == 10).all() and (draws.any(0) == recorded[0]).all()


def stretches(mask):
    return sorted(sorted(len(list(run)) for hidden, run in groupby(lead) if hidden) for lead in mask)


def test_random_steps_are_as_many_and_as_contiguous_and_go_anywhere():
    rng = np.random.default_rng(0)
    mask = rng.random((3, 30)) < [[0.0], [0.3], [0.6]]
    draws = [scattered(mask, np.ones_like(mask), rng) for _ in range(100)]
    assert all(stretches(draw) == stretches(mask) for draw in draws)
    assert np.any(draws, 0).all()


def test_weights_over_time_alone_mask_all_leads_together_and_so_does_their_control():
    rng = np.random.default_rng(0)
    (top,) = top_steps(np.tile(rng.random(50, np.float32), (1, 3, 1)), np.ones((1, 3, 50), bool))
    control = scattered(top, np.ones_like(top), rng)
    assert top.sum() == 15 and (top == top[0]).all() and (control == control[0]).all()


def test_masking_covers_the_median_beat_and_evening_out_only_the_rhythm():
    wave, rr, means = torch.tensor([[[1.0, 1, 5]]]), torch.tensor([[0.5, 1.5]]), torch.tensor([[0.75, 2, 2]])
    model = SimpleNamespace(config=SimpleNamespace(model=Compact()))
    batch = Batch(SimpleNamespace(model=model), [wave, rr, means, 2 * wave], torch.zeros(1))
    masked = [part.flatten().tolist() for part in batch.masked(np.array([False, False, True]))]
    assert masked == [[1, 1, 1], [0.5, 1.5], [0.75, 2, 2], [2, 2, 2]]
    assert [part.flatten().tolist() for part in batch.on_time()[:2]] == [[1, 1, 5], [0.75, 0.75]]
