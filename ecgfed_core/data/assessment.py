"""From a model's outputs to the scores of its task."""

from dataclasses import replace
from typing import Any

import numpy as np

from ecgfed_core.contracts.learning import Shape
from ecgfed_core.contracts.task import Decision, Task
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.groups import group_scores, group_statistics
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.recording import Floats, Integers


def predictions_of(
    task: Task, cohort: Cohort, rows: Integers, outputs: Floats, decision: Decision
) -> Predictions:
    """From the outputs for a cohort's rows, with their offset. They are pooled as `by_record` does."""
    records, counts = np.unique(cohort.records[rows], return_counts=True)
    # Where sites share a record, its misses are shared out as its examples are.
    missed = np.rint(counts / np.bincount(cohort.records)[records] @ cohort.missed[records]).astype(np.int64)
    each = np.broadcast_to(decision.thresholds, outputs.shape)
    by_row = Predictions(
        outputs, cohort.targets[rows], cohort.patients[rows], cohort.records[rows], each, missed
    )
    if cohort.record_groups:
        by_row = replace(by_row, groups=np.array(cohort.record_groups)[by_row.records])
    pooled, calibration = by_record(task, by_row, cohort.shape, always=True), decision.calibration
    return replace(pooled, calibrated=calibration.of(pooled.outputs)) if calibration else pooled


def by_record(task: Task, predictions: Predictions, shape: Shape, always: bool = False) -> Predictions:
    """Each record once, where targets belong to records. Several sites may have scored one."""
    _, first, record_of_row = np.unique(predictions.records, return_index=True, return_inverse=True)
    if shape.unit != "record" or not (always or len(first) < len(record_of_row)):
        return predictions
    calibrated = None if predictions.calibrated is None else task.pool(predictions.calibrated, record_of_row)
    outputs = task.pool(predictions.outputs, record_of_row)
    return replace(predictions.rows(first), outputs=outputs, calibrated=calibrated)


def assess(task: Task, predictions: Predictions, shape: Shape) -> dict[str, Any]:
    """A `test` table of metrics.json, with the intervals that only patients' own predictions can give."""
    scores = task.scores(task.statistics(predictions, shape, "test"), shape)
    groups = group_scores(task, [group_statistics(task, predictions, shape)], shape)
    return {"unit": shape.unit, **scores, "intervals": task.intervals(predictions, shape), **groups}
