"""Scores from noised sums, against scikit-learn's from the patients themselves."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from ecgfed_core import NOISED, Scorer, load_config
from ecgfed_core.contracts import NoisedSum, Predictions, Shape
from ecgfed_plugins.commands.deploy.held_out import HeldOutSums, sum_over_units
from ecgfed_plugins.shared.scores.operating_point import OperatingPoint, achieved, describe_operating_point
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel

# At epsilon 1 and delta 1e-5.
DEVIATION = 3.73
POINTED = SingleLabel(operating_point=OperatingPoint(label="c", specificity=0.9))


def shape_of(outputs):
    return Shape(classes=list("abcdefghi"[:outputs]), leads=["II"], rate=100.0, samples=1, unit="record")


def predictions(outputs, targets):
    everyone, outputs = np.arange(len(targets)), outputs.astype("f4")
    return Predictions(outputs, targets, everyone, everyone, 0 * outputs, np.zeros(outputs.shape[1], int))


def labels(rows, skill=3.0, shift=-3.0, prevalences=(0.3, 0.15, 0.1), seed=0):
    rng = np.random.default_rng(seed)
    targets = (rng.random((rows, len(prevalences))) < prevalences).astype("f4")
    return predictions(1.5 * rng.normal(size=targets.shape) + skill * targets + shift, targets)


def classes(rows, skill=2.0, shares=(0.6, 0.25, 0.15), seed=0):
    rng = np.random.default_rng(seed)
    targets = rng.choice(len(shares), rows, p=shares)
    return predictions(rng.normal(size=(rows, len(shares))) + skill * np.eye(len(shares))[targets], targets)


def ages(rows, skill=0.7, seed=0):
    rng = np.random.default_rng(seed)
    years = np.rint(95 - rng.gamma(4, 8, (rows, 1))).clip(0)
    guesses = years.mean() + skill * (years - years.mean()) + rng.normal(1, 6, years.shape)
    return predictions((guesses - 60) / 20, ((years - 60) / 20).astype("f4"))


def releases(task, whole, part="test", deviation=DEVIATION, draws=100):
    """A scorer, and for each draw of the noise what three sites send."""
    shape, rng = shape_of(whole.outputs.shape[1]), np.random.default_rng(1)
    estimator = task.estimator(shape, part)
    sums = [sum_over_units(estimator, whole.rows(slice(site, None, 3)), "patient") for site in range(3)]
    noised = (
        [NoisedSum(total=rng.normal(own, deviation).tolist(), deviation=deviation) for own in sums]
        for _ in range(draws)
    )
    return Scorer(task, shape, part), [[{NOISED: own.model_dump()} for own in sites] for sites in noised]


def exact_labels(whole):
    truth, called = whole.targets, whole.outputs > 0
    return {
        "macro_auroc": reference.roc_auc_score(truth, whole.outputs),
        "macro_f1": reference.f1_score(truth, called, average="macro"),
        "macro_sensitivity": reference.recall_score(truth, called, average="macro"),
        "macro_specificity": reference.recall_score(1 - truth, ~called, average="macro"),
    }


def exact_classes(whole):
    truth, called = whole.targets, whole.outputs.argmax(1)
    return {
        "accuracy": reference.accuracy_score(truth, called),
        "balanced_accuracy": reference.balanced_accuracy_score(truth, called),
        "macro_f1": reference.f1_score(truth, called, average="macro"),
        "weighted_f1": reference.f1_score(truth, called, average="weighted"),
        "g_mean": reference.recall_score(truth, called, average=None).prod() ** (1 / 3),
    }


def exact_ages(whole):
    true, guessed = (20 * own[:, 0] for own in (whole.targets, whole.outputs))
    return {
        "mae": reference.mean_absolute_error(true, guessed),
        "rmse": reference.root_mean_squared_error(true, guessed),
        "bias": np.mean(guessed - true),
        # Deviations count as at most a third of the range.
        "mae_of_mean": np.abs(true - true.mean()).clip(max=40).mean(),
        "mae_of_median": np.abs(true - np.median(true)).clip(max=40).mean(),
    }


KINDS = [(Multilabel(), labels, exact_labels), (SingleLabel(), classes, exact_classes)]
KINDS += [(Regression(), ages, exact_ages)]
EACH_TASK = pytest.mark.parametrize(("task", "drawn", "exact"), KINDS, ids=["labels", "classes", "number"])


@EACH_TASK
def test_scores_centre_on_the_exact_ones_and_vary_as_much_as_they_say(task, drawn, exact):
    scorer, sent = releases(task, whole := drawn(2000))
    tables = [scorer.scores(sites) for sites in sent]
    for key, value in exact(whole).items():
        found, noise = [own[key] for own in tables], np.mean([own["noise"][key] for own in tables])
        assert np.std(found) == pytest.approx(noise, rel=0.25), key
        assert np.mean(found) == pytest.approx(value, abs=0.3 * noise + 0.005 * abs(value)), key


@pytest.mark.parametrize(("scale", "most_lost"), [(0.25, 0.015), (1, 0.005), (3, 0.005)])
def test_bins_lose_little_of_a_timid_or_a_bold_models_auroc(scale, most_lost):
    whole = labels(3000)
    scorer, (sites,) = releases(Multilabel(), replace(whole, outputs=scale * whole.outputs), "test", 1e-6, 1)
    assert scorer.scores(sites)["macro_auroc"] == pytest.approx(
        exact_labels(whole)["macro_auroc"], abs=most_lost
    )
    controls, cases = scorer.curves(sites)[0]
    places = np.arange(len(cases))
    area = reference.roc_auc_score(
        np.repeat([0, 1], len(cases)), np.r_[places, places], sample_weight=np.r_[controls, cases]
    )
    assert area == pytest.approx(
        reference.roc_auc_score(whole.targets[:, 0], whole.outputs[:, 0]), abs=most_lost
    )


def test_each_classs_auroc_is_that_of_its_probability():
    scorer, (sites,) = releases(SingleLabel(), whole := classes(3000), "test", 1e-6, 1)
    chances = np.exp(whole.outputs) / np.exp(whole.outputs).sum(1, keepdims=True)
    expected = reference.roc_auc_score(whole.targets, chances, multi_class="ovr", average=None)
    found = [row["auroc"] for row in scorer.scores(sites)["per_class"].values()]
    assert found == pytest.approx(expected, abs=0.004)


@EACH_TASK
def test_what_the_noise_swamps_is_null(task, drawn, exact):
    scorer, sent = releases(task, drawn(9), draws=20)
    for sites in sent:
        table = scorer.scores(sites)
        assert {table[key] for key in task.score_titles} == {None} and scorer.curves(sites) is None
        assert not list(task.chance_notes(table))


def test_a_swamped_label_is_named_and_left_out_of_the_means():
    whole = labels(2000, prevalences=(0.3, 0.002, 0.2))
    whole.targets[:1000, 2] = np.nan
    scorer, (sites,) = releases(Multilabel(), whole, draws=1)
    a, b, c = (table := scorer.scores(sites))["per_class"].values()
    assert table["noise"]["swamped"] == ["b"] and b["auroc"] is b["sensitivity"] is None
    assert table["macro_auroc"] == pytest.approx((a["auroc"] + c["auroc"]) / 2)
    assert (a["known"], c["known"]) == pytest.approx((2000, 1000), abs=100)


@EACH_TASK
@pytest.mark.parametrize("part", ["validation", "test"])
def test_a_patient_moves_the_sum_by_at_most_one_however_many_their_rows(task, drawn, exact, part):
    whole = drawn(60)
    whole.outputs[:5] = 3e38 * np.sign(whole.outputs[:5])
    whole = replace(whole, patients=np.minimum(whole.patients // 3, 9))
    for own in [task, POINTED][: 1 + (task.targets == "class")]:
        estimator = own.estimator(shape_of(whole.outputs.shape[1]), part)
        for unit, owners in [("patient", whole.patients), ("record", whole.records)]:
            total = sum_over_units(estimator, whole, unit)
            others = [sum_over_units(estimator, whole.rows(owners != one), unit) for one in range(10)]
            assert 0.3 < np.linalg.norm(total - others, axis=1).max() <= 1 + 1e-9


def test_a_tasks_overlong_or_broken_vectors_are_reined_in(monkeypatch):
    estimator = SingleLabel().estimator(shape_of(2), "validation")
    vectors = np.array([[30, 40, 0, 0], [0, 0, 0.5, 0], [np.nan, 1, 1, 1], [1e200, 0, 0, 0]])
    monkeypatch.setattr(estimator, "contributions", lambda rows: vectors)
    assert sum_over_units(estimator, classes(4), "patient") == pytest.approx([0.6, 0.8, 0.5, 0])


@pytest.mark.parametrize("rows", [200, 600, 5000])
@pytest.mark.parametrize("shift", [-2.5, -6.0], ids=["well placed", "too shy"])
def test_thresholds_tuned_on_noise_are_no_worse_than_none(rows, shift):
    scorer, sent = releases(Multilabel(), labels(rows, shift=shift), "validation", draws=20)
    new = labels(20_000, shift=shift, seed=9)

    def f1(thresholds):
        called = new.outputs > (thresholds or 0)
        return np.mean(2 * (called * new.targets).sum(0) / (called + new.targets).sum(0))

    gains = [f1(scorer.tune(sites)) - f1(None) for sites in sent]
    assert min(gains) > -0.02 and np.mean(gains) >= 0
    assert rows < 5000 or shift > -3 or min(gains) > 0.5


def test_an_operating_point_is_set_only_where_the_noise_allows():
    scorer, sent = releases(POINTED, classes(150), "validation", draws=20)
    assert not any(map(scorer.tune, sent))
    scorer, sent = releases(POINTED, classes(4000), "validation", draws=20)
    new = classes(20_000, seed=9)
    for sites in sent:
        called = (new.outputs + scorer.tune(sites)).argmax(1)
        assert np.mean(called[new.targets != 2] != 2) == pytest.approx(0.9, abs=0.03)


def test_a_sensitivity_is_set_under_noise_for_one_class_and_for_labels():
    task = SingleLabel(operating_point={"label": "c", "sensitivity": 0.8})
    scorer, (sites,) = releases(task, classes(8000), "validation", draws=1)
    new = classes(20_000, seed=9)
    called = (new.outputs + scorer.tune(sites)).argmax(1)
    assert np.mean(called[new.targets == 2] == 2) == pytest.approx(0.8, abs=0.04)
    task = Multilabel(operating_point=[{"sensitivity": 0.8}, {"label": "b", "specificity": 0.9}])
    scorer, (sites,) = releases(task, labels(8000), "validation", draws=1)
    new = labels(20_000, seed=9)
    right = (new.outputs > scorer.tune(sites)) == new.targets
    reached = [right[new.targets[:, label] == side, label].mean() for label, side in enumerate((1, 0, 1))]
    assert reached == pytest.approx([0.8, 0.9, 0.8], abs=0.04)


def test_an_operating_point_is_not_called_met_or_missed_on_noise():
    scorer, (sites,) = releases(POINTED, whole := classes(3000), draws=1)
    metrics = {"test": scorer.scores(sites), "privacy": True, "classes": list("abc")}
    metrics["sites"] = {name: {"test": scorer.scores([own])} for name, own in zip("xyz", sites, strict=True)}
    exact = np.mean(whole.outputs.argmax(1)[whole.targets != 2] != 2)
    points = [achieved(metrics, "c", exact + off) for off in (-0.05, 0, 0.05)]
    assert [point["met"] for point in points] == [True, None, False]
    assert "noise hides whether" in describe_operating_point(points[1])


@pytest.mark.parametrize("wrong", [{"total": [1.0]}, {"deviation": 0.0}, {"total": [1e300] * 9}])
def test_a_misshapen_sum_is_refused(wrong):
    sent = {NOISED: {"total": [1.0] * 9, "deviation": 1.0} | wrong}
    with pytest.raises(ValueError, match=r"another task|NoisedSum"):
        Scorer(SingleLabel(), shape_of(3), "validation").scores([sent])


@pytest.mark.parametrize(("unit", "reach"), [("patient", 1), ("beat", 2)])
def test_a_site_adds_the_noise_that_it_states(tmp_path, unit, reach):
    """Taking one beat from a record's row can replace that row's vector by any other."""
    config = load_config({"privacy": {"name": "opacus", "epsilon": 1.0, "unit": unit}})
    whole, shape = classes(900, shares=[1 / 9] * 9), shape_of(9)
    sent = HeldOutSums(tmp_path, config, shape).release("test", whole)
    errors = sent.total - sum_over_units(config.task.estimator(shape, "test"), whole, unit)
    assert sent.deviation == pytest.approx(reach * DEVIATION, rel=0.002)
    assert (errors.mean() / sent.deviation, errors.std() / sent.deviation) == pytest.approx((0, 1), abs=0.2)
