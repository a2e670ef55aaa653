import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from ecgfed_core import Comparison, Difference, joining_entry, load_config
from ecgfed_core.contracts import Predictions

AGE, LABELS = (load_config({"task": task}) for task in ("regression", "multilabel"))


def predictions(outputs, targets, patients):
    outputs, rows = np.asarray(outputs, np.float32), np.arange(len(targets))
    missed = np.zeros(outputs.shape[1], int)
    return Predictions(outputs, np.asarray(targets, np.float32), patients, rows, 0 * outputs, missed)


def comparison_of_errors(first, second, patients):
    targets, years = np.zeros((len(patients), 1)), AGE.task.values(1) - AGE.task.values(0)
    both = (predictions(own[:, None] / years, targets, patients) for own in (first, second))
    return Comparison(AGE.task, AGE.shape, *both)


def test_the_interval_is_paired_and_counts_a_patients_records_as_one():
    rng = np.random.default_rng(0)
    shared, gain = rng.uniform(5, 30, 60), rng.normal(-0.5, 1, 60)
    each = (np.repeat(own, 4) for own in (shared + gain, shared, np.arange(60)))
    found = comparison_of_errors(*each).summary()
    assert found.patients == 60 and found.difference == pytest.approx(gain.mean(), abs=1e-4)
    assert found.interval == pytest.approx(stats.ttest_1samp(gain, 0).confidence_interval(), abs=0.04)


def test_the_difference_is_of_the_leading_score_and_few_patients_get_no_interval():
    rng, width = np.random.default_rng(0), LABELS.shape.outputs
    targets = np.tile(np.arange(9)[:, None] % 2, width)
    first, second = rng.normal(size=(2, 9, width))
    both = (predictions(own, targets, np.arange(9)) for own in (first, second))
    found = Comparison(LABELS.task, LABELS.shape, *both).summary()
    expected = roc_auc_score(targets, first) - roc_auc_score(targets, second)
    assert found.difference == pytest.approx(expected) and found.interval is None


@pytest.mark.parametrize(
    ("config", "difference", "interval", "verdict", "words"),
    [
        (LABELS, 0.02, [0.01, 0.03], "better", "Yes for a: its macro AUROC is 0.020 higher than"),
        (LABELS, -0.02, [-0.03, -0.01], "worse", "No for a: its macro AUROC is 0.020 lower than"),
        (AGE, -2.0, [-3.0, -1.0], "better", "Yes for a: its mean absolute error is 2.000 lower than"),
        (AGE, 2.0, [1.0, 3.0], "worse", "No for a"),
        (LABELS, 0.02, [-0.01, 0.05], "unclear", "(95% interval -0.010 to +0.050, on 40 test patients)"),
        (LABELS, 0.0, [0.0, 0.0], "unclear", "the same as"),
        (LABELS, 0.3, None, "unclear", "under 10 test patients"),
        (LABELS, None, None, "unclear", "give no macro AUROC"),
    ],
)
def test_the_answer_follows_the_interval(config, difference, interval, verdict, words):
    entry = joining_entry(config.task, "a", Difference(difference=difference, interval=interval, patients=40))
    assert entry["verdict"] == verdict and words in entry["answer"]
