import numpy as np
import pytest
import torch

from ecgfed_core.contracts import Shape
from ecgfed_plugins.commands.explain.constants import Constants
from ecgfed_plugins.commands.explain.strips import StripMaker
from ecgfed_plugins.explainer.integrated_gradients import IntegratedGradients
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from tests.plugins.commands.explain.planted import answered, planted


def question_for(seconds, task=None, outputs=("PAC", "SB"), **more):
    """Each output is the sum of all samples, less 2."""
    shape = Shape(classes=[*outputs], leads=["I", "II"], rate=10, samples=10 * seconds, example="window")
    weights = torch.ones(len(outputs), 2, shape.samples)
    return planted(task or Multilabel(), shape, weights, [-2.0] * len(outputs), **more)


def quiet(windows, seconds):
    return torch.full((windows, 2, 10 * seconds), 1e-9)


def strip_of(question, case):
    return StripMaker(question, IntegratedGradients(steps=2, noise=0), Constants(), True).of(case)


def test_a_label_is_shown_in_its_likeliest_window_beside_the_whole_records_probability():
    question, signals = question_for(10, thresholds=[-1, 0]), quiet(3, 10)
    signals[2, 1, 30] = 4
    answer = answered(question, signals, target=[1, np.nan], starts=[0, 7, 14], unread=5)
    called, unknown = (strip_of(question, case) for case in question.cases(answer))
    # The mean of sigmoid(-2), twice, and sigmoid(2).
    assert called.title == "PAC called: p = 0.373, threshold 0.269. True label: present (right)"
    assert unknown.title == (
        "SB not called, with the evidence against it: p = 0.373, threshold 0.500. True label: unknown"
    )
    assert called.start == 14 and called.weights[1, 30] == pytest.approx(1)
    assert "Called: PAC. True: PAC. Unknown: SB." in called.caption
    assert "3 of the record's 8 windows" in called.caption and "alone gives p = 0.881" in called.caption


def test_an_unknown_label_is_never_a_mistake_and_a_known_case_is_shown_first():
    question = question_for(10, thresholds=[-3, 0])
    answers = [answered(question, quiet(1, 10), target=[true, true]) for true in (np.nan, 0, 1)]
    cases = [case for answer in answers for case in question.cases(answer)]
    assert [case.wrong for case in cases] == [False, False, True, False, False, True]
    assert [question.title(question.examples(cases, label, 1)[0]).split(": ")[-1] for label in (0, 1)] == [
        "present (right)",
        "present (wrong)",
    ]


def test_short_examples_are_joined_into_a_page_of_the_record():
    question = question_for(2, Regression(), ["age"])
    record = 0.001 * torch.rand(2, 300, generator=torch.Generator().manual_seed(0))
    answer = answered(
        question, record.unfold(1, 20, 20).transpose(0, 1), target=[0.5], starts=range(0, 30, 2)
    )
    strip = strip_of(question, question.cases(answer)[0])
    first = round(10 * strip.start)
    np.testing.assert_allclose(strip.signal, record[:, first : first + 100])
    assert list(strip.joins) == [20, 40, 60, 80] and strip.title.endswith("predicted 20.4, true 70")


def test_a_long_window_is_cut_to_the_page_with_most_weight():
    question, signals = question_for(60), quiet(1, 60)
    signals[0, 0, [20, 400, 480]] = torch.tensor([4.0, 3, 3])
    strip = strip_of(question, question.cases(answered(question, signals))[0])
    assert strip.signal.shape == (2, 100) and 38 < strip.start <= 40 and "60% of it" in strip.caption


def test_padding_and_a_missing_lead_get_no_trace_and_no_heat():
    question, signals = question_for(10, fields=("sex",)), quiet(1, 10)
    signals[0, 0], signals[0, 1, 60:], signals[0, 1, 5] = 0, 0, 4
    case = question.cases(answered(question, signals, torch.ones(1, 1)))[0]
    strip = StripMaker(question, IntegratedGradients(steps=2), Constants(), True).of(case)
    assert np.isnan(strip.signal[0]).all() and np.isnan(strip.signal[1]).sum() == 40
    assert strip.weights[1, :60].sum() == pytest.approx(1) and "sex male" in strip.caption
