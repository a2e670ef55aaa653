import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, norm

from ecgfed_core import EcgfedError
from ecgfed_core.data.predictions import Predictions
from ecgfed_plugins.shared.scores.tally import OVERALL_SCORES, log_odds, pool_beats, threshold_for
from ecgfed_plugins.shared.signal.beats import SPURIOUS


def predictions(labels, called, patients, missed=(0, 0)):
    return Predictions(
        np.eye(2, dtype="f4")[called], np.array(labels), np.array(patients), None, np.array(missed)
    )


def test_a_record_gets_its_beats_mean_probability():
    logits = np.random.default_rng(0).normal(0, 30, (5, 3)).astype("f4")
    expected = [softmax(logits[rows], 1).mean(0) for rows in ([1, 4], [0, 2, 3])]
    np.testing.assert_allclose(np.exp(pool_beats(logits, np.array([1, 0, 1, 1, 0]))), expected, atol=1e-6)


@pytest.mark.parametrize("beats", [1, 50])
def test_intervals_are_binomial_in_patients_however_many_beats_each_has(beats):
    called = np.repeat(np.arange(400) % 5 == 0, beats).astype(int)
    intervals = predictions(0 * called, called, np.repeat(np.arange(400), beats)).intervals("ab")
    half = 1.96 * np.sqrt(0.8 * 0.2 / 400)
    assert intervals["accuracy"] == pytest.approx([0.8 - half, 0.8 + half], abs=0.008)
    assert intervals["per_class"]["b"]["recall"] is None


@pytest.mark.parametrize(("cases", "beats"), [(1, 1), (9, 1), (2, 100)])
def test_too_few_patients_on_a_side_give_no_interval(cases, beats):
    labels = np.repeat(np.arange(60) < cases, beats).astype(int)
    intervals = predictions(labels, labels, np.repeat(np.arange(60), beats)).intervals("ab")
    given = {name: [key for key, ends in row.items() if ends] for name, row in intervals["per_class"].items()}
    assert given == {"a": ["recall"], "b": ["specificity"]}
    assert intervals["accuracy"] and intervals["balanced_accuracy"] is None
    assert f"{cases} with b" in intervals["withheld"]


@pytest.mark.parametrize("beats", [1, 50])
def test_twelve_cases_all_found_leave_room_for_doubt(beats):
    labels = np.repeat(np.arange(60) < 12, beats).astype(int)
    intervals = predictions(labels, labels, np.repeat(np.arange(60), beats)).intervals("ab")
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
        row = Predictions(logits, labels, np.arange(72), None, None).intervals("ab")["per_class"]["b"]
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
        Predictions(pooled, np.array([0]), np.array([0]), None, np.zeros(2, int)).tally()


def test_an_operating_point_holds_for_the_answers_given_among_three_classes():
    rng, labels = np.random.default_rng(0), np.arange(6000) % 3
    logits = rng.normal(size=(6000, 3)) + np.eye(3)[labels]
    tally = Predictions(logits, labels, labels, None, np.zeros(3, int)).tally_for_threshold(2)
    logits[:, 2] -= threshold_for([tally], 2, 0.9)
    assert np.mean(logits.argmax(1)[labels != 2] != 2) == pytest.approx(0.9, abs=2e-3)
    assert tally.histograms is None


def test_missed_and_false_beats_count_end_to_end():
    labels, called = [0] * 6 + [1] * 2 + [SPURIOUS], [0] * 6 + [1] * 3
    scores = predictions(labels, called, [0] * 9, missed=(0, 1)).tally().scores("ab")
    whole = scores["end_to_end"]
    assert (scores["accuracy"], whole["accuracy"], whole["missed"], whole["spurious"]) == (1, 0.8, 1, 1)
    assert whole["per_class"]["b"] == pytest.approx(dict.fromkeys(["recall", "precision", "f1"], 2 / 3))
