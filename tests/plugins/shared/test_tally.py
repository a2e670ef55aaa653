import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import gmean
from sklearn import metrics

from ecgfed_core import EcgfedError
from ecgfed_core.contracts.task import Contrast
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts
from ecgfed_plugins.shared.scores.tally import Tally
from ecgfed_plugins.suspension.probe import ranking_error

CLASSES = list("abcd")


def predictions(seed, count=2000, sharpness=2.0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, count, p=[0.7, 0.15, 0.1, 0.05])
    return (sharpness * (rng.normal(size=(count, 4)) + 1.5 * np.eye(4)[labels])).astype(np.float32), labels


@given(st.integers(0, 1000), st.floats(0.5, 5))
def test_scores_are_scikit_learns(seed, sharpness):
    logits, labels = predictions(seed, sharpness=sharpness)
    called, scores = logits.argmax(1), Tally.count(logits, labels, histograms=True).scores(CLASSES)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(labels, called)
    assert scores["confusion"] == metrics.confusion_matrix(labels, called).tolist()
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, called))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, called))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(labels, called, average="macro"))
    assert scores["weighted_f1"] == pytest.approx(metrics.f1_score(labels, called, average="weighted"))
    assert scores["g_mean"] == pytest.approx(gmean(recall))
    for label, row in enumerate(scores["per_class"].values()):
        auroc = metrics.roc_auc_score(labels == label, softmax(logits.astype(float), 1)[:, label])
        assert row.pop("auroc") == pytest.approx(auroc, abs=1e-3)
        specificity = metrics.recall_score(labels != label, called != label)
        assert list(row.values()) == pytest.approx(
            [recall[label], precision[label], specificity, f1[label], support[label]]
        )


@given(st.integers(0, 2000))
def test_tallies_add_up(cut):
    logits, labels = predictions(0)
    parts = [Tally.count(logits[part], labels[part], True) for part in (slice(cut), slice(cut, None))]
    assert Tally.total(parts) == Tally.count(logits, labels, True)


@pytest.mark.parametrize("scale", [1e-6, 1e-2, 30, 1e6])
def test_auroc_is_scikit_learns_at_any_scale_of_logits(scale):
    logits, labels = predictions(0, 12_000, scale)
    parts = [Tally.count(logits[part], labels[part], True) for part in (slice(40), slice(40, None))]
    sent = [Tally.model_validate_json(part.model_dump_json()) for part in parts]
    for label, row in enumerate(Tally.total(sent).scores(CLASSES)["per_class"].values()):
        odds = logits[:, label] - logsumexp(np.delete(logits, label, 1).astype(float), 1)
        assert row["auroc"] == pytest.approx(metrics.roc_auc_score(labels == label, odds), abs=1e-3)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_an_output_that_is_not_finite_is_never_an_answer(fault):
    with pytest.raises(EcgfedError, match="not finite"):
        Tally.count(np.array([[0, 1], [0, fault]], np.float32), np.array([0, 1]))


def test_a_tally_stored_with_640_fixed_bins_still_scores_and_adds():
    bins = np.zeros((2, 2, 640), int)
    bins[1, 0, [304, 336]], bins[1, 1, [320, 639]] = 1, 1  # Controls at -1 and 1; cases at 0 and past 20.
    bins[0] = bins[1, ::-1, ::-1]
    old = Tally.model_validate_json(json.dumps({"confusion": [[1, 1], [0, 2]], "histograms": bins.tolist()}))
    assert old.fits(2) and old.scores("ab")["per_class"]["b"]["auroc"] == 0.75
    assert old.histograms[1].threshold_at_specificity(0.9) == pytest.approx(10.5, abs=0.05)
    new = Tally.count(np.array([[0, 0.5]], np.float32), np.array([1]), True)
    assert Tally.total([old, new]).scores("ab")["per_class"]["b"]["auroc"] == pytest.approx(4 / 6)


def test_counts_that_would_overflow_a_sum_do_not_fit():
    huge = ScoreCounts(scores=[0.0], controls=[2**62], cases=[0])
    assert not Tally(confusion=[[1, 0], [0, 1]], histograms=[huge, huge]).fits(2)


def test_what_is_undefined_is_null():
    logits, labels = np.eye(4, dtype=np.float32)[[0, 0, 0]], np.array([0, 0, 1])
    scores = Tally.count(logits, labels, True).scores(CLASSES)
    assert scores["per_class"]["b"]["recall"] == 0 and scores["per_class"]["b"]["precision"] is None
    assert [scores["per_class"]["c"][key] for key in ("recall", "precision", "f1", "auroc")] == [None] * 4
    assert scores["balanced_accuracy"] == 0.5
    empty = Tally.count(logits[:0], labels[:0], True).scores(CLASSES)
    assert [empty[key] for key in ("accuracy", "balanced_accuracy", "weighted_f1", "g_mean")] == [None] * 4


def test_ranking_error_is_one_minus_the_auroc():
    scores, high = np.random.default_rng(0).normal(size=200).round(1), np.arange(200) % 3 == 0
    assert ranking_error(Contrast(scores, ~high, high)) == pytest.approx(
        1 - metrics.roc_auc_score(high, scores)
    )
