from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from ecgfed_core import EcgfedError, UnusableRecordError, load_config
from ecgfed_core.contracts import Predictions, Shape
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.task.regression import Regression
from tests.support import train

TASK, SHAPE = Regression(), Shape(classes=["age"], leads=["II"], rate=100.0, samples=1, unit="record")


def target(task, **fields):
    return task.target_of(replace(sample_recording(), fields=fields), None)


@given(st.integers(0, 1000), st.integers(0, 100))
def test_sites_sums_give_scikit_learns_errors_in_years(seed, cut):
    rng, everyone = np.random.default_rng(seed), np.arange(100)
    ages = rng.integers(0, 121, 100)
    guesses = ages + rng.normal(2, 9, 100)
    targets, outputs = (((years[:, None] - 60) / 20).astype("f4") for years in (ages, guesses))
    whole = Predictions(outputs, targets, everyone, everyone, 0 * outputs, np.zeros(1, int))
    parts = [TASK.statistics(whole.rows(part), SHAPE, "test") for part in (slice(cut), slice(cut, None))]
    scores = TASK.scores(TASK.add(parts, SHAPE), SHAPE)
    del scores["intervals"]
    assert scores == pytest.approx(
        {
            "mae": reference.mean_absolute_error(ages, guesses),
            "mae_of_mean": np.abs(ages - ages.mean()).mean(),
            "mae_of_median": np.abs(ages - np.median(ages)).mean(),
            "rmse": reference.root_mean_squared_error(ages, guesses),
            "bias": np.mean(guesses - ages),
            "r2": reference.r2_score(ages, guesses),
            "support": 100,
        },
        abs=1e-4,
    )


@pytest.mark.parametrize(("task", "value"), [(TASK, 71), (Regression(target="EF", range=[10, 80]), 35.5)])
def test_an_output_equal_to_the_target_is_the_fields_value(task, value):
    scaled = target(task, **{task.target.lower(): str(value)})[None]
    assert task.answers(scaled, 0 * scaled, SHAPE) == {task.target: [pytest.approx(value)]}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"age": "130"}, "outside task.range"),
        ({"age": "300"}, "not from 0 to 150"),
        ({"age": "NaN"}, "no age"),
        ({"Age ": ""}, "no age"),
        ({"age": "old"}, "not a number"),
    ],
)
def test_a_record_without_a_usable_value_is_left_out(fields, reason):
    with pytest.raises(UnusableRecordError, match=reason):
        target(TASK, **fields)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"task": {"name": "regression", "target": "ef"}}, "give the range in which ef lies"),
        ({"task": "regression", "model": {"fields": ["Age"]}}, "takes age, which it is to predict"),
    ],
)
def test_what_cannot_work_is_refused(run, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(run)


def test_a_run_beats_predicting_the_mean():
    run = {"task": "regression", "rounds": 6, "dataset": {"patients": 240}, "partitioner": {"sites": 2}}
    quick = {"transport": "plain", "runtime.workers": 1, "report": False, "train.learning_rate": 0.005}
    test = train(run, quick | {"train.batch_size": 16, "train.schedule": "cosine"}).metrics["test"]
    low, high = test["intervals"]["mae"]
    assert low < test["mae"] < high < test["mae_of_mean"]
