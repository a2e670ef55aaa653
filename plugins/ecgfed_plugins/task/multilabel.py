from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ecgfed_core import RunConfig, UnusableRecordError
from ecgfed_core.contracts import (
    UNLABELLED,
    Contrast,
    Decision,
    Detail,
    Estimator,
    Floats,
    HeldOut,
    Integers,
    Predictions,
    Recording,
    Shape,
    Statistics,
)
from ecgfed_plugins.shared.scores.calibration import calibration_findings, fit_labels, parts_of
from ecgfed_plugins.shared.scores.chance import judge_labels
from ecgfed_plugins.shared.scores.labels import MACRO_SCORES, LabelTally, label_intervals, sigmoid
from ecgfed_plugins.shared.scores.noised.labels import LabelEstimator
from ecgfed_plugins.shared.scores.operating_point import OperatingPoint, achieved
from ecgfed_plugins.shared.scores.score_counts import stacked
from ecgfed_plugins.task.classes import TaskOfClasses

if TYPE_CHECKING:
    from rich.console import RenderableType
    from torch import Tensor


class Multilabel(TaskOfClasses):
    """Any number of diagnoses for each record, each with a threshold chosen on validation patients.

    A target is a row with 1 for a label that is present, 0 for one that is absent, and NaN for one that
    the record's site never recorded.
    """

    name = "multilabel"
    targets = "labels"
    score_titles: ClassVar[Mapping[str, str]] = MACRO_SCORES
    top_level_options = ("classes", "label_map", "operating_point", *TaskOfClasses.top_level_options)

    def defaults(self) -> Mapping[str, Any]:
        return {**super().defaults(), "loss": "bce"}

    def shape(self, config: RunConfig) -> Shape:
        return self.shape_with(config, self.classes_in(config))

    def problems(self, config: RunConfig) -> Iterable[str]:
        title = config.dataset.title
        if config.dataset.unit() != "record":
            yield f"{self.title} needs labels of records, and {title} labels beats. Use other data."
        elif not self.classes_in(config):
            yield f"{title} has no labels. Check its 'labels' column, or list them in 'classes'."
        else:
            yield from self.class_problems(config)
            yield from self.point_problems(config)

    def target_of(self, recording: Recording, config: RunConfig) -> NDArray[Any]:
        findings = recording.findings
        if findings is None:  # One class among several: the others are absent, and all else is unknown.
            own = () if recording.label == UNLABELLED else recording.classes
            findings = {name: label == recording.label for label, name in enumerate(own)}
        # Of several labels that count as one, a present one outweighs an unknown one, and that an absent one.
        ranked = sorted(findings.items(), key=lambda finding: [False, None, True].index(finding[1]))
        stated = {self.counted_as(name).casefold(): value for name, value in ranked}
        unstated = False if recording.others_absent else None
        row = np.array(
            [stated.get(name.casefold(), unstated) for name in self.classes_in(config)], np.float32
        )
        if np.isnan(row).all():
            raise UnusableRecordError("none of the run's labels was recorded")
        return row

    def count_names(self, shape: Shape) -> Sequence[str]:
        return [*shape.classes, *(f"not {name}" for name in shape.classes)]

    def counts(self, targets: NDArray[Any], shape: Shape) -> Integers:
        return np.hstack([targets == 1, targets == 0]).astype(np.int64)

    def most_counts(self, shape: Shape) -> int:
        return shape.outputs

    def data_problems(self, counts: Integers, shape: Shape) -> Iterable[str]:
        if not counts.reshape(2, -1).all(0).any():
            yield "No label is both present in some records and absent in others. Check the labels."

    def losses(self, outputs: Floats, targets: NDArray[Any]) -> NDArray[np.float64]:
        each = np.logaddexp(0, np.where(targets == 1, -1.0, 1.0) * outputs)
        return np.asarray(np.mean(each, 1, where=~np.isnan(targets)))

    def contrasts(self, outputs: Floats, targets: NDArray[Any], shape: Shape) -> Mapping[str, Contrast]:
        return {
            name: Contrast(scores, own == 0, own == 1)
            for name, scores, own in zip(shape.classes, outputs.T, targets.T, strict=True)
        }

    def pool(self, outputs: Floats, records: Integers) -> Floats:
        """The log-odds of the mean probability, kept in logs so that sure records do not tie."""
        sums = np.full((2, records.max(initial=-1) + 1, outputs.shape[1]), -np.inf)
        for side, sign in zip(sums, (-1.0, 1.0), strict=True):
            np.logaddexp.at(side, records, -np.logaddexp(0, sign * outputs.astype(np.float64)))
        pooled: Floats = sums[0] - sums[1]
        return pooled

    def statistics(self, predictions: Predictions, shape: Shape, detail: Detail) -> Statistics:
        return LabelTally.count(predictions, detail == "test").model_dump()

    def add(self, statistics: Sequence[Statistics], shape: Shape) -> Statistics:
        return LabelTally.total(statistics, shape.outputs).model_dump()

    def scores(self, statistics: Statistics, shape: Shape) -> dict[str, Any]:
        return LabelTally.model_validate(statistics).scores(shape.classes)

    def intervals(self, predictions: Predictions, shape: Shape) -> dict[str, Any] | None:
        return label_intervals(predictions, shape.classes)

    def curves(self, statistics: Statistics) -> Integers | None:
        return stacked(LabelTally.model_validate(statistics).histograms)

    def estimator(self, shape: Shape, part: HeldOut) -> Estimator:
        return LabelEstimator(shape.classes, self._points_of(shape))

    def is_tuned(self) -> bool:
        return True

    def tune(self, validation: Sequence[Statistics], shape: Shape) -> list[float] | None:
        """Each label's threshold, or where that is unknown 0, and then any calibration."""
        sites = [LabelTally.total([own], shape.outputs).histograms for own in validation]
        columns, points = LabelTally.total(validation, shape.outputs).histograms, self._points_of(shape)
        chosen = [
            points[name].threshold(own[label] for own in sites)
            if name in points
            else columns[label].threshold_at_best_f1()
            for label, name in enumerate(shape.classes)
        ]
        tuned = [threshold or 0.0 for threshold in chosen] + (fit_labels(columns) if self.calibrate else [])
        return tuned if any(tuned) else None

    def decision(self, counts: Sequence[float], tuned: Sequence[float] | None, shape: Shape) -> Decision:
        return Decision(np.zeros(shape.outputs, np.float32), *parts_of(tuned, shape.outputs))

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def answers(self, outputs: Floats, thresholds: Floats, shape: Shape) -> Mapping[str, Sequence[Any]]:
        called = [";".join(np.array(shape.classes)[row]) for row in outputs > thresholds]
        columns = zip(shape.classes, sigmoid(outputs).T.tolist(), strict=True)
        return {"labels": called} | {f"p_{name}": column for name, column in columns}

    def findings(self, metrics: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        points = self._points_of(shape)
        reached = [achieved(metrics, name, own.specificity, own.sensitivity) for name, own in points.items()]
        found: dict[str, Any] = {"operating_points": reached} if reached else {}
        if "tuned" not in metrics:  # Each fold has its own.
            return found
        found |= calibration_findings(metrics, shape.classes) if self.calibrate else {}
        levels, calibration = parts_of(metrics["tuned"], shape.outputs)
        thresholds = sigmoid(calibration.of(levels) if calibration else levels)
        found["thresholds"] = dict(zip(shape.classes, thresholds.tolist(), strict=True))
        if untuned := [name for name, level in zip(shape.classes, levels, strict=True) if not level]:
            why = "no validation cases or controls"
            if metrics.get("privacy"):  # A site's own figures are exact, and its thresholds from noised ones.
                why = "the validation figures are too few or too noisy to show a better one"
            where = "0.5 before calibration" if calibration else "0.5"
            notes = [f"The threshold stays at {where} for {', '.join(untuned)}: {why}."]
            if unmet := [name for name in untuned if name in points]:
                notes.append(f"operating_point was not applied to {', '.join(unmet)}.")
            found["notes"] = [*notes, *found.get("notes", ())]
        return found

    def chance_notes(self, test: Mapping[str, Any]) -> Iterable[str]:
        return judge_labels(test)

    def describe(self, metrics: Mapping[str, Any]) -> Iterable[RenderableType]:
        from ecgfed_plugins.shared.scores.tables import describe_labels

        return describe_labels(metrics)

    def _points_of(self, shape: Shape) -> dict[str, OperatingPoint]:
        """By label. A point that names one goes before a point for every label."""
        named = {point.label: point for point in self.points}
        return {name: point for name in shape.classes if (point := named.get(name, named.get(None)))}
