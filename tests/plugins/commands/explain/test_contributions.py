"""Explanations by measure, of networks whose weights are planted."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from ecgfed_core import EcgfedError, TrainedModel
from ecgfed_core.contracts import Measure, Shape
from ecgfed_plugins import explain
from ecgfed_plugins.commands.explain import page
from ecgfed_plugins.commands.explain.contributions import Contributions
from ecgfed_plugins.commands.explain.figures import Picture, draw
from ecgfed_plugins.commands.explain.methods import by_measure
from ecgfed_plugins.commands.explain.questions import question_of
from ecgfed_plugins.commands.explain.reasons import reading_of
from ecgfed_plugins.commands.explain.summary import summary
from ecgfed_plugins.commands.explain.verdict import Background
from ecgfed_plugins.explainer.measures import MeasureContributions
from ecgfed_plugins.privacy.none import NoPrivacy
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel
from tests.plugins.commands.explain.planted import Linear, answered
from tests.support import TINY, train

OTHERS = 40
MEASURES = [
    Measure("Heart rate", "a minute", (60, 100)),
    Measure("QRS <b>duration</b>", "ms", (70, 110)),
    *(Measure(f"Wave {number}", "mV") for number in range(OTHERS)),
]


class Reader(nn.Module):
    """A signal's samples are its readings, where 0 is none. The rate gives two features."""

    measures, measure_of_feature = MEASURES, torch.tensor([0, *range(len(MEASURES))])

    def __init__(self, head):
        super().__init__()
        self.trained_part = head

    def readings(self, signal):
        return signal[:, 0].where(signal[:, 0] != 0, torch.nan)

    def fixed_features(self, signal):
        rate, qrs, others = self.readings(signal).split([1, 1, OTHERS], 1)
        return torch.cat([(70 - rate) / 10, (rate < 50).float(), (qrs - 90) / 10, others], 1).nan_to_num()

    def forward(self, signal):
        return self.trained_part(self.fixed_features(signal))


def linear(weights, bias, others=0.0):
    head = nn.Linear(3 + OTHERS, len(bias))
    weights = torch.tensor([[*row, *[others] * OTHERS] for row in weights])
    head.load_state_dict({"weight": weights, "bias": torch.tensor(bias)})
    return head


def question_for(task, outputs, head, offset=0.0):
    shape = Shape(classes=outputs, leads=["II"], rate=10, samples=len(MEASURES), example="window")
    config = SimpleNamespace(model=Linear(), seed=0, task=task, privacy=NoPrivacy())
    zeros = np.zeros(len(outputs), np.float32)
    model = TrainedModel(config, shape, Reader(head).requires_grad_(False), zeros + np.float32(offset), zeros)
    return question_of(model, signed=True)


def cases_of(question, *records, waves=0.0):
    answers = [answered(question, torch.tensor([[[*record, *[waves] * OTHERS]]])) for record in records]
    return [case for answer in answers for case in question.cases(answer)]


def explained(question, *records, steps=1, **more):
    cases = cases_of(question, *records, **more)
    return by_measure(question, MeasureContributions(steps=steps), question.measured(cases, 12), cases)


def test_a_labels_log_odds_are_the_planted_sum_in_words_and_units():
    head = linear([[1.0, 0.5, -0.2], [0.0, 0.0, 0.5]], [-1.0, -4.0])
    figures = explained(question_for(Multilabel(), ["SB", "RBBB"], head), (46, 130)).figures
    called, absent = figures["cases"]
    assert called["reasons"] == [
        "Heart rate 46 a minute (usual 60 to 100): for SB",
        "QRS <b>duration</b> 130 ms (usual 70 to 110): against SB",
    ]
    assert called["contributions"] == pytest.approx([2.4 + 0.5, -0.8, *[0] * OTHERS])
    assert (called["baseline"], called["score"]) == pytest.approx((-1, 1.1))
    assert called["readings"][:3] == [46, 130, None]
    assert (absent["call"], absent["score"]) == ("no RBBB", -2)
    assert absent["reasons"][0].endswith("for RBBB") and list(figures["called"]) == ["SB"]


def test_a_class_is_explained_against_the_next_likeliest_with_the_decisions_offset():
    head = linear([[0.0, 0, 0], [1.0, 0, 0.25], [0.0, 0, 1]], [0.0, -1, -1])
    question = question_for(SingleLabel(), ["Normal", "Slow", "Wide"], head, offset=[0, 0, 0.5])
    (case,) = explained(question, (55, 130)).figures["cases"]
    assert case["score_title"] == "Log-odds of Wide rather than Slow" and case["reasons"][1].endswith(
        "for Slow"
    )
    assert [case["baseline"], *case["contributions"][:2], case["score"]] == pytest.approx([0.5, -1.5, 3, 2])


def test_a_number_is_explained_once_in_its_own_unit():
    # One unit of the output is 20 years.
    question = question_for(Regression(), ["age"], linear([[-0.1, 0, 0.25]], [-0.5]))
    found = explained(question, (60, 110), (60, 70))
    older, younger = found.figures["cases"]
    assert [older["baseline"], *older["contributions"][:2], older["score"]] == pytest.approx([50, -2, 10, 58])
    assert [reason.rpartition(": ")[2] for reason in older["reasons"]] == ["raises age", "lowers age"]
    assert younger["score"] == pytest.approx(38)
    # Resetting takes 58 to 48, and 38 to 50.
    assert found.figures["called"]["age"]["drop"]["top"] == pytest.approx((10 + 12) / 2)
    assert "takes age back by 11," in summary(found.figures | {"explained": "number"})


class Product(nn.Module):
    def forward(self, features):
        return features[:, :1] ** 2 * features[:, 2:3]


def test_a_head_that_is_not_linear_is_integrated_and_what_that_misses_is_shown():
    question = question_for(Multilabel(), ["X"], Product())
    fine, coarse = (explained(question, (50, 120), steps=steps).figures for steps in (128, 1))
    # Along the straight way to x^2 y = 12, x earns two thirds and y one.
    assert fine["cases"][0]["contributions"][:2] == pytest.approx([8, 4], abs=1e-3)
    assert fine["largest_gap"] < 1e-3 and coarse["largest_gap"] == pytest.approx(3)


def test_the_check_passes_for_a_clear_reason_and_fails_for_many_small_ones():
    clear = question_for(Multilabel(), ["SB"], linear([[2.0, 0, 0]], [-2.0], others=0.0))
    figures = explained(clear, (50, 180), (40, 180), (90, 90)).figures
    found = figures["called"]["SB"]
    before, after = torch.tensor([2.0, 4]).sigmoid().mean(), torch.tensor(-2.0).sigmoid()
    assert found["passes"] and found["drop"]["top"] == pytest.approx(float(before - after))
    assert found["drop"]["unusual"] == 0 and found["drop"]["random"] < 0.2
    (leading,) = found["important"]
    assert (leading["title"], leading["median_reading"], leading["mean_contribution"]) == (
        "Heart rate",
        45,
        5,
    )

    diffuse = question_for(Multilabel(), ["SB"], linear([[0.0, 0, 0]], [-2.0], others=0.1))
    figures = explained(diffuse, (70, 90), waves=1.0).figures
    assert figures["all"]["named_share"] == pytest.approx(4 / OTHERS)
    assert "For SB, that does not show" in summary(figures | {"explained": "labels"})


def test_the_page_and_the_picture_add_up_and_keep_titles_as_text():
    question = question_for(Multilabel(), ["SB"], linear([[1.0, 0.5, -0.2]], [-1.0], others=0.01))
    cases, method = cases_of(question, (46, 130), (48, 90), waves=1.0), MeasureContributions()
    found, shape = by_measure(question, method, cases, cases[:1]), question.model.shape
    strip = found.strip_of(cases[0])
    about = {"explainer": method.table(), "model": "m", "site": None, "data": "new", "simulated_data": False}
    figures = found.figures | about | {"unit": "record", "explained": "labels"}
    html = page.render(
        figures, method, found, shape, {"SB": [page.Panel(strip, Picture(b"", 1))]}, [], Background("", "")
    )
    texts = [text.get_text() for text in draw([strip], shape, "SB").texts]
    for amount in ("-1.00", "+2.90", "-0.80", "+0.40", "1.50"):
        assert f"<td>{amount}</td>" in html and amount in texts
    assert "<b>duration" not in html and "1 more called SB" in html and "Not accounted" not in html


@pytest.mark.parametrize(
    ("measure", "value", "text"),
    [
        (Measure("", "mV", (0.1, 0.2)), -0.001, "0.00 mV"),
        (Measure("", "mV", (0.4, 2.2)), 0.456, "0.46 mV"),
        (Measure("", "°", (-30, 90)), -47.3, "-47°"),
        (Measure("", "years"), 63.0, "63 years"),
        (Measure("", "ms", (120, 200)), float("nan"), "not readable"),
    ],
)
def test_a_reading_is_as_fine_as_its_usual_range_calls_for(measure, value, text):
    assert reading_of(measure, value) == text


def test_a_network_that_lacks_part_of_the_interface_is_named(monkeypatch):
    question = question_for(Multilabel(), ["SB"], linear([[1.0, 0, 0]], [0.0]))
    cases = cases_of(question, (46, 90))
    monkeypatch.delattr(Reader, "readings")
    with pytest.raises(EcgfedError, match="its network has no readings"):
        Contributions.of(question, MeasureContributions(), cases)


def test_it_is_the_default_for_the_bundled_model_and_reads_a_new_records_rate(strangers, save_wfdb):
    run = {"rounds": 1, "task": "regression", "model": "measures", "partitioner.sites": 1}
    folder = train(TINY | {"dataset": {"name": "simulated", "patients": 12}}, run).folder
    save_wfdb("one", recording := strangers(1, task="diagnosis")[0])
    explanation = explain(folder, "one.hea")
    figures = json.loads(explanation.json.read_text())
    (case,), titles = figures["cases"], [measure["title"] for measure in figures["measures"]]
    rate = 60 * recording.rate / np.median(np.diff(recording.annotations.samples))
    assert case["readings"][titles.index("Heart rate")] == pytest.approx(rate, abs=2)
    assert case["baseline"] + sum(case["contributions"]) == pytest.approx(case["score"], abs=1e-3)
    assert [picture.name for picture in explanation.pictures] == ["measures-age.png"]
    assert explanation.summary in explanation.page.read_text().replace("&#39;", "'")
