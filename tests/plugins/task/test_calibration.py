from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss

from ecgfed_core import load_config
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.single_label import SingleLabel
from tests.plugins.task.drawn import SHAPE, classes, decided, decision_from, labels, predictions, table_of

TASKS = pytest.mark.parametrize(("task", "draw"), [(Multilabel(), labels), (SingleLabel(), classes)])


def test_each_labels_true_probability_is_found_from_the_counts_of_several_sites():
    slopes, shifts = np.array([0.2, 0.5, 2.0]), np.array([1.0, -1.5, 0.0])
    found = decision_from(
        Multilabel(), *(labels(4000, seed, slopes, shifts) for seed in range(3))
    ).calibration
    new = labels(1000, 9, slopes, shifts).outputs
    assert expit(found.of(new)) == pytest.approx(expit(slopes * new + shifts), abs=0.03)


@pytest.mark.parametrize("slope", [0.1, 1.0, 3.0])
def test_the_true_temperature_is_found(slope):
    found = decision_from(SingleLabel(), classes(3000, 0, slope), classes(3000, 1, slope)).calibration
    new = classes(1000, 9, slope).outputs
    assert softmax(found.of(new), 1) == pytest.approx(softmax(slope * new, 1), abs=0.04)


def test_a_few_confident_mistakes_do_not_make_every_answer_timid():
    def drawn(seed):
        rng = np.random.default_rng(seed)
        truth = rng.integers(3, size=2000)
        called = np.where(rng.random(2000) < 0.02, rng.integers(3, size=2000), truth)
        return predictions(np.eye(3)[called] * rng.uniform(5, 70, (2000, 1)), truth)

    new = decided(drawn(1), decision_from(SingleLabel(), drawn(0)))
    assert (
        table_of(SingleLabel(), new)["calibration_error"] < 0.02 and softmax(new.calibrated, 1).min() > 1e-4
    )


@TASKS
def test_calibration_mends_probabilities_and_changes_no_other_score(task, draw):
    decision, new = decision_from(task, draw(1000, slope=0.2)), draw(5000, 1, slope=0.2)
    before, after = (
        table_of(task, decided(new, own)) for own in (decision._replace(calibration=None), decision)
    )
    assert after["calibration_error"] < 0.03 and before["calibration_error"] > 0.1
    assert {key for key in after if after[key] != before[key]} == {
        "brier",
        "calibration_error",
        "reliability",
    }
    line = decision.calibration.of
    called = [
        next(iter(task.answers(*given, SHAPE).values()))
        for given in [(new.outputs, decision.thresholds), (line(new.outputs), line(decision.thresholds))]
    ]
    assert called[0] == called[1]


@pytest.mark.parametrize("apart", [3.0, 70.0, 5000.0])
def test_a_perfect_separation_proves_no_certainty(apart):
    truth = np.repeat([0, 1, 2], [50, 4, 4])
    outputs = apart * (2 * np.eye(3)[truth] - 1)
    line = decision_from(Multilabel(), predictions(outputs, np.eye(3, dtype="f4")[truth])).calibration
    temperature = decision_from(SingleLabel(), predictions(outputs, truth)).calibration
    for found in (expit(line.of(outputs)), softmax(temperature.of(outputs), 1)):
        assert found.min() > 1e-4 and found[np.arange(len(truth)), truth].min() > 0.8


def test_a_label_that_nobody_recorded_takes_the_line_of_the_others():
    rows = labels(2000, slope=0.3)
    rows.targets[:, 2] = np.nan
    assert decision_from(Multilabel(), rows).calibration.of(np.full(3, 5.0))[2] == pytest.approx(1.5, rel=0.2)


@TASKS
def test_nothing_is_calibrated_without_validation_patients_or_unasked(task, draw):
    assert decision_from(task, draw(0)).calibration is None
    assert "not calibrated" in task.findings({"tuned": None}, SHAPE)["notes"][-1]
    assert decision_from(task.model_copy(update={"calibrate": False}), draw(200)).calibration is None


def test_the_brier_score_and_the_curve_are_scikit_learns():
    rows = labels(3000)
    rows = replace(rows, calibrated=1.5 * rows.outputs.astype(float))
    table = table_of(Multilabel(), rows.rows(slice(700)), rows.rows(slice(700, None)))
    for truth, odds, own in zip(
        rows.targets.T, rows.calibrated.T, table["reliability"].values(), strict=True
    ):
        observed, predicted = calibration_curve(truth, expit(odds), n_bins=10, strategy="uniform")
        sizes = np.histogram(expit(odds), 10, (0, 1))[0]
        assert own["brier"] == pytest.approx(brier_score_loss(truth, expit(odds)))
        assert own["calibration_error"] == pytest.approx(np.average(abs(observed - predicted), weights=sizes))
        curve = [[point["predicted"], point["observed"], point["rows"]] for point in own["curve"]]
        np.testing.assert_allclose(curve, np.c_[predicted, observed, sizes])


def test_no_point_of_a_curve_is_a_few_patients():
    for own in table_of(Multilabel(), labels(45))["reliability"].values():
        sizes = [point["rows"] for point in own["curve"]]
        assert sum(sizes) == 45 and min(sizes) >= 10


def test_a_private_runs_model_holds_no_fit_that_epsilon_does_not_cover():
    private = load_config({"privacy": {"name": "opacus", "epsilon": 3.0}})
    assert not private.task.is_tuned() and "not calibrated" in " ".join(private.notes())
    assert load_config({}).task.calibrate is True
