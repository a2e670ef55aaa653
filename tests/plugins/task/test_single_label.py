import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, norm

from ecgfed_core import EcgfedError
from ecgfed_core.contracts.learning import Shape
from ecgfed_core.data.assessment import assess
from ecgfed_core.data.predictions import Predictions
from ecgfed_plugins.shared.scores.tally import OVERALL_SCORES, log_odds, pool_beats
from ecgfed_plugins.shared.signal.beats import SPURIOUS
from ecgfed_plugins.task.single_label import SingleLabel

SHAPE = Shape(classes=["a", "b"], leads=["II"], rate=360.0, samples=1)


def scored(logits, labels, patients, missed=(0, 0)):
    return Predictions(
        logits, np.array(labels), np.array(patients), np.array(patients), 0 * logits, np.array(missed)
    )


def predictions(labels, called, patients, missed=(0, 0)):
    return scored(np.eye(2, dtype="f4")[called], labels, patients, missed)


def intervals_on(predictions):
    return SingleLabel().intervals(predictions, SHAPE)


def test_a_record_gets_its_beats_mean_probability():
    logits = np.random.default_rng(0).normal(0, 30, (5, 3)).astype("f4")
    expected = [softmax(logits[rows], 1).mean(0) for rows in ([1, 4], [0, 2, 3])]
    np.testing.assert_allclose(np.exp(pool_beats(logits, np.array([1, 0, 1, 1, 0]))), expected, atol=1e-6)


@pytest.mark.parametrize("beats", [1, 50])
def test_intervals_are_binomial_in_patients_however_many_beats_each_has(beats):
    called = np.repeat(np.arange(400) % 5 == 0, beats).astype(int)
    intervals = intervals_on(predictions(0 * called, called, np.repeat(np.arange(400), beats)))
    half = 1.96 * np.sqrt(0.8 * 0.2 / 400)
    assert intervals["accuracy"] == pytest.approx([0.8 - half, 0.8 + half], abs=0.008)
    assert intervals["per_class"]["b"]["recall"] is None


@pytest.mark.parametrize(("cases", "beats"), [(1, 1), (9, 1), (2, 100)])
def test_too_few_patients_on_a_side_give_no_interval(cases, beats):
    labels = np.repeat(np.arange(60) < cases, beats).astype(int)
    intervals = intervals_on(predictions(labels, labels, np.repeat(np.arange(60), beats)))
    given = {name: [key for key, ends in row.items() if ends] for name, row in intervals["per_class"].items()}
    assert given == {"a": ["recall"], "b": ["specificity"]}
    assert intervals["accuracy"] and intervals["balanced_accuracy"] is None
    assert f"{cases} with b" in intervals["withheld"]


@pytest.mark.parametrize("beats", [1, 50])
def test_twelve_cases_all_found_leave_room_for_doubt(beats):
    labels = np.repeat(np.arange(60) < 12, beats).astype(int)
    intervals = intervals_on(predictions(labels, labels, np.repeat(np.arange(60), beats)))
    wilson = binomtest(12, 12).proportion_ci(method="wilson")
    assert intervals["per_class"]["b"]["recall"] == pytest.approx(list(wilson), abs=1e-3)
    every = [*intervals["per_class"]["b"].values(), *(intervals[key] for key in OVERALL_SCORES)]
    assert all(low < 0.96 and high == 1 for low, high in every) and intervals["withheld"] is None


def test_intervals_cover_the_truth_with_few_cases_and_a_good_model(monkeypatch):
    monkeypatch.setattr("ecgfed_plugins.shared.scores.intervals.RESAMPLES", 60)
    rng, labels, covered = np.random.default_rng(0), (np.arange(72) < 12).astype(int), []
    truth = {"recall": norm.cdf(1.5), "auroc": norm.cdf(3 / np.sqrt(2))}
    for _ in range(100):
        logits = np.c_[np.zeros(72), rng.normal(size=72) + 3 * labels - 1.5]
        row = intervals_on(scored(logits, labels, np.arange(72)))["per_class"]["b"]
        covered.append([row[key][0] <= value <= row[key][1] for key, value in truth.items()])
    assert np.mean(covered, 0).min() >= 0.92


@pytest.mark.parametrize("scale", [1e-7, 1, 200, 1e6])
def test_pooling_keeps_the_order_of_records_at_any_scale(scale):
    odds = np.random.default_rng(0).permutation(np.linspace(-3, 3, 500)) * scale
    logits = np.c_[0 * odds, odds].astype("f4").repeat(3, 0)
    pooled = pool_beats(logits, np.arange(1500) // 3)
    assert log_odds(pooled, 1) == pytest.approx(odds, rel=1e-4)


def test_a_record_with_a_nan_beat_is_not_scored():
    pooled = pool_beats(np.array([[0, 1], [np.nan, 0]], "f4"), np.array([0, 0]))
    with pytest.raises(EcgfedError, match="not finite"):
        SingleLabel().statistics(scored(pooled, [0], [0]), SHAPE, "test")


def test_an_operating_point_holds_for_the_answers_given_among_three_classes():
    rng, labels = np.random.default_rng(0), np.arange(6000) % 3
    logits = rng.normal(size=(6000, 3)) + np.eye(3)[labels]
    task = SingleLabel(operating_point={"label": "c", "specificity": 0.9})
    shape = SHAPE.model_copy(update={"classes": ["a", "b", "c"]})
    statistics = task.statistics(scored(logits, labels, labels, [0] * 3), shape, "tuning")
    logits += task.decision([1, 1, 1], task.tune([statistics], shape), shape).offset
    assert np.mean(logits.argmax(1)[labels != 2] != 2) == pytest.approx(0.9, abs=2e-3)
    assert statistics["histograms"] is None


def test_missed_and_false_beats_count_end_to_end():
    labels, called = [0] * 6 + [1] * 2 + [SPURIOUS], [0] * 6 + [1] * 3
    scores = assess(SingleLabel(), predictions(labels, called, [0] * 9, missed=(0, 1)), SHAPE)
    whole = scores["end_to_end"]
    assert (scores["accuracy"], whole["accuracy"], whole["missed"], whole["spurious"]) == (1, 0.8, 1, 1)
    assert whole["per_class"]["b"] == pytest.approx(dict.fromkeys(["recall", "precision", "f1"], 2 / 3))
