"""The figures and the CSV file of a comparison, from made-up runs."""

import csv

import numpy as np
import pytest
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    balanced_accuracy_score,
    mean_absolute_error,
    recall_score,
    roc_auc_score,
    root_mean_squared_error,
)

from ecgfed_core.contracts import Predictions, Shape
from ecgfed_plugins.commands.compare.comparison import Group, Section
from ecgfed_plugins.commands.compare.plots import draw_section, on_curves
from ecgfed_plugins.commands.compare.sheet import write_sheet
from ecgfed_plugins.commands.compare.wording import curve_labels, small_print
from ecgfed_plugins.commands.report.scoring import Scoring
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel

ROWS = 60
RNG = np.random.default_rng(0)
# The last class never occurs, and the last label was never recorded.
CLASSES = RNG.choice(3, ROWS, p=[0.6, 0.3, 0.1])
LABELS = np.column_stack([RNG.random((ROWS, 2)) < [0.4, 0.2], np.full(ROWS, np.nan)]).astype(np.float32)
AGES = RNG.integers(20, 90, ROWS)
TASKS = {
    "class": (SingleLabel(), "NSVF", CLASSES),
    "labels": (Multilabel(), ["AF", "SB", "LAD"], LABELS),
    "number": (Regression(), ["age"], (AGES[:, None] / 20 - 3).astype(np.float32)),
}


def outputs_of(kind, seed):
    return np.random.default_rng(seed).normal(size=(ROWS, len(TASKS[kind][1]))).astype(np.float32)


def metrics_of(kind, seed, privacy, simulated):
    (task, names, targets), outputs, rows = TASKS[kind], outputs_of(kind, seed), np.arange(ROWS)
    shape = Shape(classes=[*names], leads=["II"], rate=100, samples=10)
    predictions = Predictions(outputs, targets, rows, rows, 0 * outputs, np.zeros(len(names), int))
    return {
        "task": {
            "name": task.name,
            "score_titles": task.score_titles,
            "lower_is_better": task.lower_is_better,
        },
        "classes": shape.classes,
        "test": task.scores(task.statistics(predictions, shape, "test"), shape),
        "privacy": privacy,
        "simulated_data": simulated,
        "split": "patient",
        "sites": {"a": {}, "b": {}},
        "notes": [],
        "seconds": 1.0,
        "traffic": {"upload_bytes": 10, "upload_bytes_per_weight": 4.0},
    }


def row(kind="labels", epsilon=None, seeds=(0, 1, 2), unit="patient", noise="local", simulated=False, **own):
    privacy = epsilon and {"epsilon": epsilon, "delta": 1e-5, "unit": unit, "guaranteed": True}
    settings = {key.replace("__", "."): value for key, value in own.items()}
    settings |= {"privacy.name": "opacus", "privacy.noise": noise} if epsilon else {"privacy.name": "none"}
    runs = [metrics_of(kind, seed, privacy, simulated) for seed in seeds]
    return Group(str(settings), str(settings), [], settings, [], [*seeds], runs)


def section_of(*groups):
    return Section(Scoring.of(groups[0].runs[0]), [*groups])


@pytest.mark.parametrize(
    ("kind", "levels"),
    [
        ("class", [score(CLASSES, [0] * ROWS) for score in (balanced_accuracy_score, accuracy_score)]),
        (
            "labels",
            [score(LABELS[:, :2], np.zeros((ROWS, 2))) for score in (roc_auc_score, average_precision_score)],
        ),
        (
            "number",
            [error(AGES, [AGES.mean()] * ROWS) for error in (mean_absolute_error, root_mean_squared_error)],
        ),
    ],
)
def test_the_dotted_line_is_the_score_of_an_answer_that_ignores_the_ecg(kind, levels):
    charts = draw_section(section_of(row(kind, 1.0)))
    for level, (_, chart, _) in zip(levels, charts, strict=False):
        (axes,) = chart.axes
        assert axes.lines[-1].get_ydata() == pytest.approx([level] * 2)
        assert axes.get_ylim()[0] < level < axes.get_ylim()[1]


def test_bars_and_the_reference_band_are_one_standard_deviation_over_seeds():
    section = section_of(row(seeds=(3, 4, 5)), row(epsilon=2.0, seeds=(6, 7)), row(epsilon=0.5))
    _, chart, caveats = next(draw_section(section))
    (axes,) = chart.axes

    def ends(*seeds):
        areas = [roc_auc_score(LABELS[:, :2], outputs_of("labels", seed)[:, :2]) for seed in seeds]
        return pytest.approx(np.mean(areas) + np.std(areas, ddof=1) * np.array([-1, 1]), abs=0.003)

    bars, (band,) = axes.collections[0].get_segments(), axes.patches
    assert [bar[0, 0] for bar in bars] == [2, 0.5] and [bar[:, 1] for bar in bars] == [
        ends(6, 7),
        ends(0, 1, 2),
    ]
    assert band.get_bbox().intervaly == ends(3, 4, 5)
    assert axes.get_xlabel() == "Epsilon per patient (delta 1e-5)" and "over 2 to 3 seeds" in caveats
    assert [text.get_text() for text in chart.legends[0].texts] == [
        "DP per patient, local noise",
        "No DP",
        "Chance",
    ]


def test_the_reference_keeps_its_place_among_many_curves():
    rows = [row(epsilon=1.0, seeds=[0], rounds=rounds) for rounds in range(9)] + [row(seeds=[0], rounds=0)]
    drawn = on_curves(section_of(*rows))
    assert len(drawn) == 7 and not drawn[-1].privacy


def test_a_legend_names_what_differs_and_tells_long_entries_apart():
    def settings(model, size, last):
        return {"model__name": model, "train__batch_size": size, "a": size, "b": size, "c": size, "z": last}

    rows = [row(epsilon=1.0, noise=noise, **settings("small", "all", 0)) for noise in ("local", "shared")]
    assert curve_labels(rows + [row(**settings("large", 64, last)) for last in (1, 2)]) == [
        "DP per patient, local noise",
        "DP per patient, shared noise",
        "No DP, a 64, model large, z 1, 3 more settings differ",
        "No DP, a 64, model large, z 2, 3 more settings differ",
    ]


def test_the_small_print_says_only_what_holds_for_the_rows():
    phrases = ["Simulated", "protects no patient", "local noise", "shared noise", "outside the guarantee"]
    phrases += ["once by each", "Delta is 1e-5", "Exact test scores", "no spread", "different units"]

    def said(*groups):
        return [phrase for phrase in phrases if phrase in small_print(groups, with_delta=True)]

    assert said(row()) == [] and said(row(seeds=[0], simulated=True)) == ["Simulated", "no spread"]
    assert said(row(epsilon=1.0, noise="shared")) == phrases[3:8]
    both = said(row(epsilon=1.0, unit="beat"), row(epsilon=1.0))
    assert both == [*phrases[1:3], *phrases[4:8], "different units"]


def test_the_sheet_has_the_auroc_and_recall_of_each_class_and_label(tmp_path):
    write_sheet(tmp_path / "c.csv", [section_of(row(kind, 1.0)) for kind in TASKS])
    with (tmp_path / "c.csv").open() as file:
        classes, labels, number = csv.DictReader(file)

    def check(own, column, score, kind):
        values = [score(outputs_of(kind, seed)) for seed in range(3)]
        found = float(own[column]), float(own[f"{column}_sd"])
        assert found == pytest.approx((np.mean(values), np.std(values, ddof=1)), abs=0.003)

    def area(outputs, label):
        return roc_auc_score(label == CLASSES, np.exp(outputs[:, label]) / np.exp(outputs).sum(1))

    check(classes, "recall_S", lambda outputs: recall_score(CLASSES == 1, outputs.argmax(1) == 1), "class")
    check(classes, "auroc_V", lambda outputs: area(outputs, 2), "class")
    check(classes, "macro_auroc", lambda outputs: np.mean([area(outputs, n) for n in range(3)]), "class")
    check(labels, "recall_SB", lambda outputs: recall_score(LABELS[:, 1], outputs[:, 1] > 0), "labels")
    check(labels, "auroc_AF", lambda outputs: roc_auc_score(LABELS[:, 0], outputs[:, 0]), "labels")
    assert classes["recall_F"] == labels["auroc_LAD"] == labels["recall_S"] == number["macro_auroc"] == ""
    assert (labels["chance"], labels["noise"], labels["held_out"]) == ("0.5", "local", "exact")
