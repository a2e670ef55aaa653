import numpy as np
import pytest
from sklearn import metrics as reference

from ecgfed_core import EcgfedError, load_config
from ecgfed_plugins.shared.scores.operating_point import OperatingPoint, describe_operating_point, points_in
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.single_label import SingleLabel
from tests.plugins.task.drawn import SHAPE, classes, decided, decision_from, labels, table_of

POINT = OperatingPoint(specificity=0.9)


def counts_of(controls, cases):
    return ScoreCounts.of(np.r_[controls, cases], np.repeat([0, 1], [len(controls), len(cases)]))


def test_a_threshold_gives_new_controls_the_specificity_asked():
    rng = np.random.default_rng(0)
    thresholds = [POINT.threshold([counts_of(rng.normal(size=40), [-9.0])]) for _ in range(400)]
    assert np.mean(rng.normal(size=(5000, 1)) < thresholds) == pytest.approx(0.9, abs=0.01)


def test_a_threshold_lies_halfway_to_the_next_case():
    assert POINT.threshold([counts_of([-8.0] * 20, [-9.0, 4.0, 7.0])]) == pytest.approx(-2)


def test_only_sites_with_cases_set_a_threshold():
    holder, other = counts_of(np.linspace(-2, 2, 30), [1.0, 3.0]), counts_of([-15.0] * 500, [])
    assert POINT.threshold([holder, other]) == POINT.threshold([holder])
    for sites in ([], [other], [counts_of([], [1.0])], [None]):
        assert POINT.threshold(sites) is None


def reached(task, draw):
    """What a run with two sites reports, and its test patients."""
    new = decided(draw(8000, 2), decision_from(task, draw(4000), draw(4000, 1)))
    sites = {name: {"test": table_of(task, new.rows(slice(n, None, 2)))} for n, name in enumerate("xy")}
    return points_in(task.findings({"sites": sites, "privacy": None}, SHAPE)), new


def assert_is_scikit_learns(point, truth, called):
    precision, recall, *_ = reference.precision_recall_fscore_support(truth, called, average=None)
    assert [point[key] for key in ("npv", "ppv", "specificity", "recall")] == pytest.approx(
        [*precision, *recall]
    )
    assert point["intervals"]["ppv"][0] < point["ppv"] < point["intervals"]["ppv"][1]


def test_each_label_gets_its_own_point_or_else_the_point_for_all():
    points, new = reached(
        Multilabel(operating_point=[{"label": "b", "specificity": 0.95}, {"sensitivity": 0.9}]), labels
    )
    assert [points[0]["recall"], points[1]["specificity"], points[2]["recall"]] == pytest.approx(
        [0.9, 0.95, 0.9], abs=0.02
    )
    for point, truth, called in zip(
        points, new.targets.T == 1, (new.outputs > new.thresholds).T, strict=True
    ):
        assert_is_scikit_learns(point, truth, called)
    assert f"sensitivity 0.9 was asked, and {points[0]['recall']:.3f}" in describe_operating_point(points[0])


def test_one_class_among_several_gets_the_sensitivity_asked():
    (point,), new = reached(SingleLabel(operating_point={"label": "c", "sensitivity": 0.85}), classes)
    assert point["recall"] == pytest.approx(0.85, abs=0.03) and point["met"] == (point["recall"] >= 0.85)
    assert_is_scikit_learns(point, new.targets == 2, new.outputs.argmax(1) == 2)


@pytest.mark.parametrize(
    ("task", "point", "message"),
    [
        ("multilabel", {"label": "AF"}, "give a specificity or a sensitivity"),
        ("multilabel", {"specificity": 0.9, "sensitivity": 0.9}, "cannot fix both"),
        ("multilabel", [{"label": "af", "specificity": 0.9}], "Did you mean 'AF'"),
        ("multilabel", [{"sensitivity": 0.9}, {"specificity": 0.9}], "two are for every label"),
        ("multilabel", [{"sensitivty": 0.9}], "operating_point.sensitivty: .* Did you mean 'sensitivity'"),
        ("single_label", {"sensitivity": 0.9}, "one table with a label"),
    ],
)
def test_a_wrong_point_is_refused(task, point, message):
    with pytest.raises(EcgfedError, match=message):
        load_config({"task": task, "operating_point": point})
