from dataclasses import replace

import numpy as np
import pytest

from ecgfed_core import assess
from ecgfed_plugins.task.multilabel import Multilabel
from ecgfed_plugins.task.regression import Regression
from ecgfed_plugins.task.single_label import SingleLabel
from tests.plugins.task.test_under_noise import (
    EACH_TASK,
    ages,
    classes,
    labels,
    predictions,
    releases,
    shape_of,
)


def notes(task, whole):
    shape = shape_of(whole.outputs.shape[1])
    return list(task.chance_notes(task.scores(task.statistics(whole, shape, "test"), shape)))


def shuffled(whole, seed):
    return replace(whole, outputs=np.random.default_rng(seed).permutation(whole.outputs))


@EACH_TASK
def test_a_shuffled_model_is_called_out_and_a_good_one_is_not(task, drawn, exact):
    samples = [drawn(300, seed=seed) for seed in range(60)]
    assert not any(notes(task, whole) for whole in samples)
    said = [" ".join(notes(task, shuffled(whole, seed))) for seed, whole in enumerate(samples)]
    # One in forty gets by, at this level.
    assert sum(own.startswith("The model is no better than") and ": its" in own for own in said) >= 56


@EACH_TASK
def test_the_same_holds_under_noise(task, drawn, exact):
    scorer, sent = releases(task, whole := drawn(2000), draws=30)
    assert not any(list(task.chance_notes(scorer.scores(sites))) for sites in sent)
    scorer, sent = releases(task, shuffled(whole, 0), draws=30)
    assert sum(": its" in str(list(task.chance_notes(scorer.scores(sites)))) for sites in sent) >= 28


def test_one_answer_for_everyone_is_called_out():
    whole = classes(500, shares=(0.2, 0.7, 0.1))
    assert notes(SingleLabel(), replace(whole, outputs=0 * whole.outputs + [0, 1, 0])) == [
        "The model is no better than chance or than always answering b: its balanced accuracy is 0.333, "
        "against 0.333."
    ]
    # On skewed values the median beats the mean, without having learnt anything.
    whole = ages(20_000)
    (note,) = notes(Regression(), replace(whole, outputs=0 * whole.outputs + np.median(whole.targets)))
    assert "no better than always answering the median" in note


def test_a_model_above_chance_that_errs_more_than_the_commonest_answer_is_told_so():
    (note,) = notes(SingleLabel(), classes(2000, skill=0.7, shares=(0.9, 0.1)))
    assert note.startswith("By accuracy alone, the model is no better than always answering a")
    assert not notes(SingleLabel(), classes(2000, skill=2.0, shares=(0.98, 0.02)))


def test_single_labels_and_classes_at_chance_are_named():
    whole = labels(600)
    whole.outputs[:, 1] = shuffled(whole, 0).outputs[:, 1]
    (note,) = notes(Multilabel(), whole)
    assert note.startswith("The model is no better than chance on b (AUROC 0.") and "), " not in note
    whole = classes(600, skill=4.0)
    whole.outputs[:, 2] = -99
    assert notes(SingleLabel(), whole) == ["The model is no better than chance on c (recall 0.000)."]


def test_a_handful_of_patients_condemns_no_model():
    (note,) = notes(SingleLabel(), predictions(np.eye(2)[[0, 1, 0]], np.array([0, 1, 0])))
    assert note.startswith("The test patients are too few to tell the model from chance")
    whole = labels(400, prevalences=(0.3, 0.3, 0.0))
    whole.targets[:2, 2] = 1
    assert not notes(Multilabel(), whole)


@pytest.mark.parametrize("patients", [16, 60], ids=["too few to resample", "resampled"])
def test_many_beats_of_few_patients_are_not_taken_for_many_patients(patients):
    # Each patient is one row, 200 times over, and six in ten are called rightly.
    targets, wrong = np.arange(patients) % 2, np.arange(patients) < 0.4 * patients - 1
    few = predictions(np.eye(2)[targets ^ wrong], targets)
    many, task, shape = few.rows(np.repeat(np.arange(patients), 200)), SingleLabel(), shape_of(2)
    assert not notes(task, replace(many, patients=np.arange(len(many.patients))))
    (note,) = task.chance_notes(assess(task, many, shape))
    assert "chance" in note and "its balanced accuracy is 0.6" in note
