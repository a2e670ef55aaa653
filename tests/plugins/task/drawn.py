"""Predictions whose true probabilities are known, and what a run would make of them."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from ecgfed_core.contracts import Predictions, Shape

SHAPE = Shape(classes=["a", "b", "c"], leads=["II"], rate=100.0, samples=1, unit="record")


def predictions(outputs, targets):
    everyone, outputs = np.arange(len(targets)), np.asarray(outputs, "f4")
    return Predictions(outputs, targets, everyone, everyone, 0 * outputs, np.zeros(outputs.shape[1], int))


def labels(rows, seed=0, slope=1.0, shift=0.0):
    """The true log-odds are `slope * outputs + shift`."""
    rng = np.random.default_rng(seed)
    odds = rng.normal([0, -1, -2], 2, (rows, 3))
    return predictions((odds - shift) / slope, (rng.random(odds.shape) < expit(odds)).astype("f4"))


def classes(rows, seed=0, slope=1.0):
    rng = np.random.default_rng(seed)
    logits = rng.normal([1, 0, -1], 1.5, (rows, 3))
    return predictions(logits / slope, (rng.random((rows, 1)) > softmax(logits, 1).cumsum(1)).sum(1))


def ages(rows, seed=0):
    rng = np.random.default_rng(seed)
    true = rng.uniform(-1, 1, (rows, 1)).astype("f4")
    return predictions(true + rng.normal(0.1, 0.4, true.shape), true)


def decision_from(task, *sites):
    return task.decision(
        [1] * 3, task.tune([task.statistics(own, SHAPE, "tuning") for own in sites], SHAPE), SHAPE
    )


def decided(rows, decision):
    outputs, calibration = rows.outputs + decision.offset, decision.calibration
    calibrated = calibration and calibration.of(outputs)
    return replace(rows, outputs=outputs, thresholds=0 * outputs + decision.thresholds, calibrated=calibrated)


def table_of(task, *sites):
    """As a server works it out."""
    added = task.add([task.statistics(own, SHAPE, "test") for own in sites], SHAPE)
    return {"unit": "record", **task.scores(added, SHAPE)}
