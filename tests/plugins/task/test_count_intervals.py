"""The intervals that a server works out from counts alone."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel
from tests.plugins.task.drawn import ages, classes, labels, table_of

TASKS = [
    (Multilabel(), labels, ["macro_auroc", "macro_sensitivity", "macro_f1"]),
    (SingleLabel(), classes, ["balanced_accuracy", "accuracy", "macro_f1"]),
    (Regression(), ages, ["mae", "rmse", "bias"]),
]


@pytest.mark.parametrize(("task", "draw", "keys"), TASKS)
def test_they_hold_the_truth_about_19_times_in_20(task, draw, keys):
    truth = table_of(task, draw(30_000, 999))
    tables = [table_of(task, draw(200, seed))["intervals"] for seed in range(200)]
    held = [np.mean([own[key][0] < truth[key] < own[key][1] for own in tables]) for key in keys]
    assert min(held) >= 0.88
    # Nor is the leading score's much wider than its scatter calls for.
    middles, widths = np.mean(ends := [own[keys[0]] for own in tables], 1), np.ptp(ends, 1)
    assert widths.mean() < 1.5 * 3.92 * middles.std()


@pytest.mark.parametrize(("task", "draw", "keys"), TASKS)
def test_copies_of_a_patients_rows_do_not_narrow_them(task, draw, keys):
    once = draw(200)
    plain, copied = (table_of(task, own)["intervals"] for own in (once, once.rows(once.patients.repeat(5))))
    np.testing.assert_allclose([copied[key] for key in keys], [plain[key] for key in keys], atol=1e-6)


def test_a_share_over_two_sites_gets_wilsons_interval():
    sites = classes(150), classes(90, 1)
    right = sum(int((own.outputs.argmax(1) == own.targets).sum()) for own in sites)
    expected = binomtest(right, 240).proportion_ci(method="wilson")
    assert table_of(SingleLabel(), *sites)["intervals"]["accuracy"] == pytest.approx(expected, abs=2e-4)


def test_few_patients_get_none():
    intervals = table_of(SingleLabel(), replace(classes(600), patients=np.arange(600) % 6))["intervals"]
    assert intervals["accuracy"] is None and "6 in all" in intervals["withheld"]


def test_a_rare_label_widens_the_interval_of_a_mean():
    rows = labels(300)
    width = np.ptp(table_of(Multilabel(), rows)["intervals"]["macro_auroc"])
    rows.targets[np.flatnonzero(rows.targets[:, 2])[3:], 2] = np.nan
    intervals = table_of(Multilabel(), rows)["intervals"]
    assert intervals["per_class"]["c"]["auroc"] is None and np.ptp(intervals["macro_auroc"]) > 1.5 * width
