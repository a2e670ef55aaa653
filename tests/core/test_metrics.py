import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import gmean
from sklearn import metrics

from ecgfed_core.federation.health import ranking_error
from ecgfed_core.metrics import Tally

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
        assert row.pop("auroc") == pytest.approx(auroc, abs=2e-3)
        specificity = metrics.recall_score(labels != label, called != label)
        assert list(row.values()) == pytest.approx(
            [recall[label], precision[label], specificity, f1[label], support[label]]
        )


@given(st.integers(0, 2000))
def test_tallies_add_up(cut):
    logits, labels = predictions(0)
    parts = [Tally.count(logits[part], labels[part], True) for part in (slice(cut), slice(cut, None))]
    assert Tally.total(parts) == Tally.count(logits, labels, True)


def test_what_is_undefined_is_null():
    logits, labels = np.eye(4, dtype=np.float32)[[0, 0, 0]], np.array([0, 0, 1])
    scores = Tally.count(logits, labels, True).scores(CLASSES)
    assert scores["per_class"]["b"]["recall"] == 0 and scores["per_class"]["b"]["precision"] is None
    assert [scores["per_class"]["c"][key] for key in ("recall", "precision", "f1", "auroc")] == [None] * 4
    assert scores["balanced_accuracy"] == 0.5
    empty = Tally.count(logits[:0], labels[:0], True).scores(CLASSES)
    assert [empty[key] for key in ("accuracy", "balanced_accuracy", "weighted_f1", "g_mean")] == [None] * 4


def test_ranking_error_is_one_minus_the_mean_auroc():
    logits, labels = predictions(1, count=300)
    logits = logits.round()
    expected = np.mean([metrics.roc_auc_score(labels == c, logits[:, c]) for c in range(4)])
    assert ranking_error(logits, labels) == pytest.approx(1 - expected)
