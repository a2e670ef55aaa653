import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from ecgfed_core import EcgfedError, Scorer, assess, group_statistics, load_config
from ecgfed_core.contracts import Predictions, Recording
from ecgfed_core.data.groups import GROUPED
from ecgfed_plugins.shared.groups import group_of
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel
from tests.plugins.task.drawn import SHAPE, ages, classes, labels

BY = {"score_by": ["sex", "age"]}
AGES = ["under 40", "40 to under 60", "80 and over", "unknown"]


def grouped(rows, seed=0):
    rng, count = np.random.default_rng(seed), len(rows.targets)
    sexes, bands = rng.choice(["female", "male"], count), rng.choice(AGES, count, p=[0.5, 0.3, 0.15, 0.05])
    return replace(rows, groups=np.c_[sexes, bands])


def sent(task, rows, fewest):
    statistics = task.statistics(rows, SHAPE, "test") | group_statistics(task, rows, SHAPE, fewest)
    return json.loads(json.dumps(statistics))


@pytest.mark.parametrize(
    ("task", "draw", "key", "score"),
    [
        (Multilabel(**BY), labels, "macro_auroc", reference.roc_auc_score),
        (SingleLabel(**BY), classes, "accuracy", lambda truth, outputs: np.mean(outputs.argmax(1) == truth)),
        (Regression(**BY), ages, "mae", lambda truth, outputs: 20 * np.abs(outputs - truth).mean()),
    ],
)
def test_a_servers_scores_by_group_are_those_of_the_groups_patients(task, draw, key, score):
    rows = grouped(draw(2000))
    sites = [sent(task, rows.rows(slice(site, None, 2)), 5) for site in range(2)]
    groups = Scorer(task, SHAPE, "test").scores(sites)["groups"]
    assert [*groups["age"]] == AGES
    for column, tables in zip(rows.groups.T, groups.values(), strict=True):
        for name, table in tables.items():
            own = rows.rows(column == name)
            assert table[key] == pytest.approx(score(own.targets, own.outputs), abs=1e-3)
            assert table["patients"] == len(own.patients)
            assert table["intervals"][key][0] < table[key] < table["intervals"][key][1]


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(10, 150))
def test_no_subtraction_leaves_fewer_patients_than_a_site_allows(seed, count):
    statistics = sent(SingleLabel(**BY), grouped(classes(count), seed), 10)
    sizes = [np.sum(own["statistics"]["confusion"]) for own in statistics[GROUPED]["combinations"]]
    rest = np.sum(statistics["confusion"]) - sum(sizes)
    assert rest == statistics[GROUPED]["withheld"] and all(size >= 10 for size in (*sizes, rest) if size)


def test_a_group_is_as_large_as_its_patients_and_not_its_rows():
    rows = replace(
        classes(300),
        patients=np.arange(300) // 10,
        groups=np.repeat([["a"], ["b"], ["c"]], [20, 100, 180], 0),
    )
    statistics = sent(SingleLabel(score_by="ward"), rows, 5)[GROUPED]
    assert [own["groups"] for own in statistics["combinations"]] == [["c"]] and statistics["withheld"] == 12


def test_stored_predictions_keep_their_groups(tmp_path):
    rows = grouped(ages(60))
    for part in (rows.rows(slice(0)), rows):
        part.save(tmp_path / "stored")
        np.testing.assert_array_equal(Predictions.load(tmp_path / "stored").groups, part.groups)


def test_a_field_of_names_is_cut_short_and_says_so():
    task, rows = Regression(score_by="name"), replace(ages(40), groups=np.arange(40).astype(str)[:, None])
    test = assess(task, rows, SHAPE)
    assert len(test["groups"]["name"]) == 30
    assert any("its 10 smallest groups" in str(line) for line in task.describe({"test": test}))


@pytest.mark.parametrize("groups", [["female"], ["female", "\x1b[2J"]])
def test_misshapen_groups_are_refused(groups):
    statistics = sent(task := Regression(**BY), grouped(ages(60)), 5)
    statistics[GROUPED]["combinations"][0]["groups"] = groups
    with pytest.raises(ValueError, match=r"zip|pattern"):
        Scorer(task, SHAPE, "test").scores([statistics])


@pytest.mark.parametrize(
    ("name", "text", "edges", "group"),
    [
        ("Sex", "F", None, "female"),
        ("sex", "1", None, "male"),
        ("sex", "other", None, "unknown"),
        ("age", "39.9", None, "under 40"),
        ("age", "60", None, "60 to under 80"),
        ("age", "300", None, "unknown"),
        ("age", "70", [65], "65 and over"),
        ("bmi", "high", [25], "unknown"),
        ("bmi", "27.5", None, "20 to under 50"),
        ("stage", "3.0", None, "3"),
        ("smoker", "Yes", None, "yes"),
        ("device", " MAC\n5500 ", None, "mac 5500"),
        ("device", "", None, "unknown"),
    ],
)
def test_a_field_gives_its_group(name, text, edges, group):
    recording = Recording(np.zeros((1, 1), "f4"), 100, ("II",), fields={name.upper(): text})
    assert group_of(recording, name, edges) == group


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"score_by": ["sex", "Sex"]}, "each field once"),
        ({"score_by": ["age"], "score_bands": {"age": [60, 40]}}, "must rise"),
        ({"score_bands": {"age": [60]}}, "does not name age"),
    ],
)
def test_wrong_groups_are_refused(run, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(run)
