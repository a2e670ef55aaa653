import numpy as np
import pytest
from scipy.special import softmax

from ecgfed_core.data.beats import SPURIOUS
from ecgfed_core.predictions import Predictions, pool_beats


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
    assert predictions([0, 1], [0, 1], [7, 7]).intervals("ab") is None


def test_missed_and_false_beats_count_end_to_end():
    labels, called = [0] * 6 + [1] * 2 + [SPURIOUS], [0] * 6 + [1] * 3
    scores = predictions(labels, called, [0] * 9, missed=(0, 1)).tally().scores("ab")
    whole = scores["end_to_end"]
    assert (scores["accuracy"], whole["accuracy"], whole["missed"], whole["spurious"]) == (1, 0.8, 1, 1)
    assert whole["per_class"]["b"] == pytest.approx(dict.fromkeys(["recall", "precision", "f1"], 2 / 3))
