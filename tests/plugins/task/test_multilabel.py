from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics as reference

from ecgfed_core import EcgfedError, Observer, UnusableRecordError, load_cohort, load_config, load_model
from ecgfed_core.contracts import Predictions, Shape
from ecgfed_core.data.split import deal_sites
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.task.multilabel import Multilabel
from tests.support import train

TASK, SHAPE = Multilabel(), Shape(classes=["a", "b", "c"], leads=["II"], rate=100.0, samples=1, unit="record")
RUN = {
    "task": "multilabel",
    "rounds": 4,
    "report": False,
    "dataset": {"patients": 240},
    "partitioner": "by_site",
    "split": {"validation": 0.2},
    "train": {"learning_rate": 0.005, "batch_size": 16, "precision": "fp32"},
    "transport": "plain",
    "runtime": {"workers": 1},
}


def drawn(seed, rows=300):
    rng = np.random.default_rng(seed)
    targets = (rng.random((rows, 3)) < [0.5, 0.2, 0.1]).astype("f4")
    outputs = (rng.normal(size=targets.shape) + 1.5 * targets).astype("f4")
    targets[rng.random(rows) < 0.3, 1] = np.nan
    everyone = np.arange(rows)
    return Predictions(outputs, targets, everyone, everyone, 0 * outputs + 0.5, np.zeros(3, int))


@given(st.integers(0, 1000), st.integers(0, 300))
def test_sites_counts_give_scikit_learns_scores_on_the_known_labels(seed, cut):
    whole = drawn(seed)
    parts = [TASK.statistics(whole.rows(part), SHAPE, "test") for part in (slice(cut), slice(cut, None))]
    scores = TASK.scores(TASK.add(parts, SHAPE), SHAPE)
    for label, row in enumerate(scores["per_class"].values()):
        known = ~np.isnan(whole.targets[:, label])
        truth, score = whole.targets[known, label], whole.outputs[known, label]
        assert row == pytest.approx(
            {
                "auroc": reference.roc_auc_score(truth, score),
                "average_precision": reference.average_precision_score(truth, score),
                "f1": reference.f1_score(truth, score > 0.5),
                "sensitivity": reference.recall_score(truth, score > 0.5),
                "specificity": reference.recall_score(truth, score > 0.5, pos_label=0),
                "precision": reference.precision_score(truth, score > 0.5),
                "support": truth.sum(),
                "known": known.sum(),
            }
        )
    assert scores["macro_auroc"] == pytest.approx(
        np.mean([row["auroc"] for row in scores["per_class"].values()])
    )


def test_a_label_that_nobody_recorded_has_no_score_and_no_part_in_the_means():
    whole = drawn(0)
    whole.targets[:, 1] = np.nan
    scores = TASK.scores(TASK.statistics(whole, SHAPE, "test"), SHAPE)
    a, b, c = scores["per_class"].values()
    assert {value for key, value in b.items() if key not in ("support", "known")} == {None}
    assert scores["macro_f1"] == pytest.approx((a["f1"] + c["f1"]) / 2)
    assert TASK.intervals(whole, SHAPE)["macro_auroc"]


@given(st.integers(0, 1000))
def test_no_other_threshold_has_a_better_f1(seed):
    whole = drawn(seed, 80)
    tuned = TASK.tune([TASK.statistics(whole, SHAPE, "tuning")], SHAPE)
    precision, recall, _ = reference.precision_recall_curve(whole.targets[:, 0], whole.outputs[:, 0])
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    assert reference.f1_score(whole.targets[:, 0], whole.outputs[:, 0] > tuned[0]) == pytest.approx(best)


def test_intervals_are_as_wide_as_hanley_and_mcneils():
    whole = drawn(1, 1000)
    area, cases = reference.roc_auc_score(whole.targets[:, 0], whole.outputs[:, 0]), whole.targets[:, 0].sum()
    spread = area * (1 - area) + (cases - 1) * (area / (2 - area) - area**2)
    spread += (999 - cases) * (2 * area**2 / (1 + area) - area**2)
    half = 1.96 * np.sqrt(spread / (cases * (1000 - cases)))
    ends = TASK.intervals(whole, SHAPE)["per_class"]["a"]["auroc"]
    assert ends == pytest.approx([area - half, area + half], abs=0.006)


def test_a_record_gets_its_windows_mean_probability_however_sure_they_are():
    outputs = np.array([[1, 80], [-2, 90], [3, 85]], "f4")
    pooled = TASK.pool(outputs, np.array([0, 0, 1]))
    assert pooled[:, 0] == pytest.approx([logit(expit(outputs[:2, 0]).mean()), 3], abs=1e-5)
    assert pooled[:, 1] == pytest.approx([80 + np.log(2), 85], abs=1e-3)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"findings": {"af": True, "SB": False}}, [1, 0, np.nan]),
        ({"findings": {"AF": True, "SB": None}, "others_absent": True}, [1, np.nan, 0]),
        ({"findings": {"AF": False, "Flutter": True}}, [1, np.nan, np.nan]),
        ({"label": 1, "classes": ("Normal", "RBBB")}, [np.nan, np.nan, 1]),
        ({"label": 0, "classes": ("Normal", "RBBB")}, [np.nan, np.nan, 0]),
    ],
)
def test_what_was_not_recorded_is_unknown(stated, expected):
    task = Multilabel(classes=["AF", "SB", "RBBB"], label_map={"Flutter": "AF"})
    np.testing.assert_array_equal(task.target_of(replace(sample_recording(), **stated), None), expected)


def test_a_record_with_no_known_label_is_left_out():
    with pytest.raises(UnusableRecordError, match="was recorded"):
        Multilabel(classes=["AF"]).target_of(replace(sample_recording(), findings={"SB": True}), None)


def test_a_run_learns_and_its_saved_model_gives_its_figures():
    result = train(RUN)
    model, cohort, test = (
        load_model(result.folder),
        load_cohort(result.config, Observer()),
        result.metrics["test"],
    )
    holdings = deal_sites(cohort, result.config).values()
    tested, validated = (
        model.predictions(cohort, np.concatenate([getattr(own, part) for own in holdings]))
        for part in ("test", "validation")
    )
    assert (
        test["macro_auroc"] > 0.75
        and result.metrics["sites"]["south"]["test"]["per_class"]["LAD"]["auroc"] is None
    )
    for label, (name, row) in enumerate(test["per_class"].items()):
        known = ~np.isnan(tested.targets[:, label])
        called = expit(tested.calibrated[known, label]) > result.metrics["thresholds"][name]
        assert row["f1"] == pytest.approx(reference.f1_score(tested.targets[known, label], called))
    chosen = TASK.tune([TASK.statistics(validated, model.shape, "tuning")], model.shape)
    assert model.thresholds == pytest.approx(chosen[: model.shape.outputs], abs=1e-3)
    assert result.scores.loc[("all", "all"), "macro_auroc"] == test["macro_auroc"]
    north = [row["auroc"] for row in result.metrics["sites"]["north"]["test"]["per_class"].values()]
    assert any(north)
    np.testing.assert_array_equal(result.scores.loc["north", "auroc"].drop("all"), np.array(north, float))
    assert (
        result.history.query("site == 'all'")["validation_macro_auroc"].between(0.3, 1).tolist() == [True] * 4
    )


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_whole_records_train_under_privacy_and_encryption(task):
    protection = {"privacy": {"name": "opacus", "epsilon": 8.0}, "transport": "tenseal"}
    result = train(RUN | protection | {"task": task, "rounds": 2, "model": {"width": 8, "fields": ["sex"]}})
    assert 7.5 < result.metrics["privacy"]["epsilon"] <= 8 and result.metrics["privacy"]["unit"] == "patient"
    assert result.history.query("site == 'all'")["status"].tolist() == ["combined"] * 2
    assert sum(site["train_patients"] for site in result.metrics["sites"].values()) == pytest.approx(
        144, abs=100
    )


def test_folds_score_each_record_once_with_its_own_folds_thresholds():
    result = train(RUN, {"split.folds": 2, "rounds": 1, "model.width": 8})
    rows = [own["test"]["per_class"]["AF"] for own in (result.metrics, *result.metrics["folds"])]
    found = [row["sensitivity"] * row["support"] for row in rows]
    assert rows[0]["known"] == 240 and found[0] == pytest.approx(found[1] + found[2])
    assert sorted(set(result.history["fold"])) == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": "focal"}, "loss 'focal' is for 'class' targets.*bce"),
        ({"dataset": "mitdb"}, "needs labels of records"),
        ({"split": {"by": "beat"}}, "no beats to split"),
        ({"privacy": {"name": "opacus", "unit": "beat"}}, "no beats to protect"),
        ({"model": "compact"}, "takes 'rr'.*offers only signal"),
        ({"prior_correction": 0.5}, "prior_correction: 'multilabel' has no such option"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(change, message):
    with pytest.raises(EcgfedError, match=message):
        load_config({"task": "multilabel"} | change)
