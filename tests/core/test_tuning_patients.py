"""Whose scores set a run's thresholds."""

import numpy as np
import pytest

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.data.split import Holding
from ecgfed_plugins.task.single_label import SingleLabel
from tests.support import TINY, train


def test_only_the_patients_asked_for_set_thresholds():
    holding = Holding(train=np.array([0, 3]), validation=np.array([1]), test=np.array([2, 4]))
    rows = {
        name: holding.tuning(load_config(TINY, overrides={"split.tune_on": name}).split).tolist()
        for name in ("validation", "training")
    }
    assert rows == {"validation": [1], "training": [0, 1, 3]}


def test_sites_without_validation_patients_tune_on_those_that_they_did_not_test(monkeypatch):
    seen, count = {"round": set(), "tuning": set(), "test": set()}, SingleLabel.statistics

    def watched(task, predictions, shape, detail):
        seen[detail].update(predictions.patients.tolist())
        return count(task, predictions, shape, detail)

    monkeypatch.setattr(SingleLabel, "statistics", watched)
    point = {"label": "V", "specificity": 0.9}
    split = {"validation": 0.0, "test": 0.25, "tune_on": "training"}
    result = train(TINY, {"rounds": 1, "dataset.seconds": 10, "split": split, "operating_point": point})
    assert (len(seen["tuning"]), len(seen["test"])) == (18, 6) and seen["tuning"].isdisjoint(seen["test"])
    assert result.metrics["tuned"]


def test_no_private_run_tunes_on_training_patients():
    with pytest.raises(EcgfedError, match=r"split\.tune_on: .*no scores of training patients"):
        load_config("mitdb-dp1", overrides={"split.tune_on": "training"})
