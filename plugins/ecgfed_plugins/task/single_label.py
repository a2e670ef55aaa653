from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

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
    RecordExamples,
    Recording,
    Shape,
    Statistics,
)
from ecgfed_plugins.shared.labels import SEVERAL_LABELS
from ecgfed_plugins.shared.scores.calibration import (
    calibration_findings,
    count_pairs,
    fit_temperature,
    parts_of,
)
from ecgfed_plugins.shared.scores.chance import judge_classes
from ecgfed_plugins.shared.scores.count_intervals import ClassSize, Size
from ecgfed_plugins.shared.scores.intervals import intervals_of
from ecgfed_plugins.shared.scores.noised.classes import (
    ConfusionEstimator,
    OperatingPointEstimator,
    RankingEstimator,
)
from ecgfed_plugins.shared.scores.operating_point import achieved
from ecgfed_plugins.shared.scores.reliability import Reliability
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts, stacked
from ecgfed_plugins.shared.scores.sums import total_of
from ecgfed_plugins.shared.scores.tally import (
    SCORES,
    Tally,
    answers,
    log_softmax,
    margin_of,
    pool_beats,
)
from ecgfed_plugins.shared.signal.prepare import prepare
from ecgfed_plugins.task.classes import TaskOfClasses
from ecgfed_plugins.task.cutting import beat_examples

if TYPE_CHECKING:
    from rich.console import RenderableType
    from torch import Tensor

NO_LABEL = "no label among the run's classes"


class SingleLabel(TaskOfClasses):
    """One class for each beat, or one for each record, as the dataset labels them."""

    name = "single_label"
    targets = "class"
    score_titles: ClassVar[Mapping[str, str]] = SCORES
    tracked_scores = ("accuracy", "balanced_accuracy")
    top_level_options = (
        "classes",
        "label_map",
        "prior_correction",
        "operating_point",
        *TaskOfClasses.top_level_options,
    )
    if_twins_differ = f"Give each record one class. {SEVERAL_LABELS}"

    examples_are: Literal["beats", "records"] = Field(
        "beats", alias="examples", description="What the network reads: single beats, or whole records."
    )
    classes: list[str] | None = Field(None, min_length=2, description="In order; else the dataset's.")
    prior_correction: float = Field(
        0.0, ge=0, le=2, description="Predictions subtract this times each class's log frequency."
    )

    def shape(self, config: RunConfig) -> Shape:
        return self.shape_with(config, self.classes_in(config), config.dataset.unit())

    def problems(self, config: RunConfig) -> Iterable[str]:
        classes, title = self.classes_in(config), config.dataset.title
        yield from self.class_problems(config)
        if len(classes) < 2:
            yield f"{title} has under two classes. Check its labels, or list all in 'classes'."
        if self.examples_are == "records" and config.dataset.unit() != "record":
            yield f'task.examples: {title} labels beats, not whole records. Set it to "beats".'
        if self.points[1:] or any(point.label is None for point in self.points):
            yield (
                "operating_point: where one class is called, one class can have it. Give one table with a "
                'label, or set task = "multilabel".'
            )
        else:
            yield from self.point_problems(config)

    def examples(self, recording: Recording, config: RunConfig, labelled: bool) -> RecordExamples:
        if not labelled or recording.label != UNLABELLED or self.examples_are == "records":
            return super().examples(recording, config, labelled)
        classes = self.classes_in(config)
        prepared = prepare(self._relabelled(recording, classes), config)
        cut, labels = beat_examples(prepared, config), prepared.beats.labels
        if (labels < 0).all():
            raise UnusableRecordError(NO_LABEL)
        # A false detection stays, to be scored as one. A beat of a class outside the run goes.
        kept = labels != UNLABELLED
        return replace(
            cut,
            inputs={name: array if kept.all() else array[kept] for name, array in cut.inputs.items()},
            record_inputs={**cut.record_inputs, **self.field_inputs(recording, config)},
            groups=self.groups_of(recording),
            samples=cut.samples[kept],
            targets=labels[kept],
            unlabelled=labels[kept] < 0,
            missed=np.bincount(prepared.missed, minlength=len(classes)),
        )

    def target_of(self, recording: Recording, config: RunConfig) -> NDArray[Any]:
        if (label := self._relabelled(recording, self.classes_in(config)).label) == UNLABELLED:
            raise UnusableRecordError(NO_LABEL)
        return np.array(label, np.int64)

    def no_targets(self, shape: Shape) -> NDArray[Any]:
        return np.zeros(0, np.int64)

    def count_names(self, shape: Shape) -> Sequence[str]:
        return shape.classes

    def counts(self, targets: NDArray[Any], shape: Shape) -> Integers:
        return np.asarray(targets[:, None] == np.arange(shape.outputs), np.int64)

    def data_problems(self, counts: Integers, shape: Shape) -> Iterable[str]:
        if np.count_nonzero(counts) < 2:
            yield "The usable records are all of one class. Check the labels, and what was left out."

    def losses(self, outputs: Floats, targets: NDArray[Any]) -> NDArray[np.float64]:
        return -log_softmax(outputs)[np.arange(len(targets)), targets]

    def contrasts(self, outputs: Floats, targets: NDArray[Any], shape: Shape) -> Mapping[str, Contrast]:
        scores, names = outputs.astype(np.float64), shape.classes
        return {
            f"{names[a]} against {names[b]}": Contrast(
                scores[:, b] - scores[:, a], targets == a, targets == b
            )
            for a, b in combinations(np.unique(targets).tolist(), 2)
        }

    def pool(self, outputs: Floats, records: Integers) -> Floats:
        return pool_beats(outputs, records)

    def statistics(self, predictions: Predictions, shape: Shape, detail: Detail) -> Statistics:
        real = predictions.targets >= 0
        logits, labels = predictions.outputs[real], predictions.targets[real]
        spurious = np.bincount(answers(predictions.outputs[~real]), minlength=shape.outputs)
        more: dict[str, Any] = {"missed": predictions.missed.tolist(), "spurious": spurious.tolist()}
        if detail == "tuning" and self.calibrate:
            more["pairs"] = count_pairs(logits, labels)
        # A site without cases has no say in the threshold, so those scores stay with it.
        if detail == "tuning" and self.points and (labels == (label := self._pointed(shape))).any():
            more["margin"] = ScoreCounts.of(margin_of(logits, label), labels == label)
        if detail == "test":
            patients, called, classes = predictions.patients[real], answers(logits), range(shape.outputs)
            probabilities = np.exp(log_softmax(predictions.as_read[real]))
            more["reliability"] = [Reliability.count(probabilities[:, own], labels == own) for own in classes]
            more["sizes"] = [ClassSize.of(patients, labels == own, called == own) for own in classes]
            more["everyone"] = Size.of(patients)
        return Tally.count(logits, labels, detail == "test").model_copy(update=more).model_dump()

    def add(self, statistics: Sequence[Statistics], shape: Shape) -> Statistics:
        return Tally.total(_tallies(statistics, shape)).model_dump()

    def scores(self, statistics: Statistics, shape: Shape) -> dict[str, Any]:
        return Tally.model_validate(statistics).scores(shape.classes)

    def intervals(self, predictions: Predictions, shape: Shape) -> dict[str, Any] | None:
        real = predictions.rows(predictions.targets >= 0)
        return intervals_of(real.outputs, real.targets, real.patients, shape.classes)

    def curves(self, statistics: Statistics) -> Integers | None:
        return stacked(Tally.model_validate(statistics).histograms or ())

    def estimator(self, shape: Shape, part: HeldOut) -> Estimator:
        if part == "test":
            return RankingEstimator(shape.classes)
        if self.points:
            return OperatingPointEstimator(shape.classes, self._pointed(shape), self.points[0])
        return ConfusionEstimator(shape.classes)

    def is_tuned(self) -> bool:
        return bool(self.calibrate or self.points)

    def tune(self, validation: Sequence[Statistics], shape: Shape) -> list[float] | None:
        """What to add to each class's logit, and then any calibration."""
        tallies, lifts = _tallies(validation, shape), [0.0] * shape.outputs
        if self.points and (threshold := self.points[0].threshold(own.margin for own in tallies)):
            lifts[self._pointed(shape)] = -threshold
        pairs = total_of([own.pairs for own in tallies])
        line = fit_temperature(pairs, lifts) if pairs and self.calibrate else []
        return lifts + line if any(lifts + line) else None

    def decision(self, counts: Sequence[float], tuned: Sequence[float] | None, shape: Shape) -> Decision:
        # A class that no site trained on gets no correction.
        known = np.where(np.array(counts) >= 1, counts, max(*counts, 1))
        offset = (-self.prior_correction * np.log(known / known.max())).astype(np.float32)
        lifts, calibration = parts_of(tuned, len(counts), from_top=True)
        return Decision(offset + lifts, np.zeros_like(offset), calibration)

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def answers(self, outputs: Floats, thresholds: Floats, shape: Shape) -> Mapping[str, Sequence[Any]]:
        columns = zip(shape.classes, np.exp(log_softmax(outputs)).T.tolist(), strict=True)
        called = [shape.classes[label] for label in answers(outputs).tolist()]
        return {"label": called} | {f"p_{name}": column for name, column in columns}

    def findings(self, metrics: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self.calibrate and "tuned" in metrics:  # Each fold has its own.
            found |= calibration_findings(metrics, shape.classes)
        for point in self.points:
            found["operating_point"] = achieved(metrics, **point.model_dump())
            if "tuned" in metrics and not parts_of(metrics["tuned"], shape.outputs)[0].any():
                more = ", and enough to stand out from any noise" * bool(metrics.get("privacy"))
                note = f"operating_point was not applied: it takes validation cases and controls{more}."
                found["notes"] = [note, *found.get("notes", ())]
        return found

    def chance_notes(self, test: Mapping[str, Any]) -> Iterable[str]:
        return judge_classes(test)

    def describe(self, metrics: Mapping[str, Any]) -> Iterable[RenderableType]:
        from ecgfed_plugins.shared.scores.tables import describe_classes

        return describe_classes(metrics)

    def _pointed(self, shape: Shape) -> int:
        """The class of the operating point."""
        return shape.classes.index(self.points[0].label or "")

    def _relabelled(self, recording: Recording, classes: Sequence[str]) -> Recording:
        """Labels as indices into `classes`, matched in any case. Any other becomes `UNLABELLED`."""
        places = {name.casefold(): place for place, name in enumerate(classes)}
        # UNLABELLED is -1, so it finds itself at the end.
        table = np.array(
            [
                *(places.get(self.counted_as(name).casefold(), UNLABELLED) for name in recording.classes),
                UNLABELLED,
            ]
        )
        marks = recording.annotations and replace(
            recording.annotations, labels=table[recording.annotations.labels]
        )
        return replace(
            recording, annotations=marks, label=int(table[recording.label]), classes=tuple(classes)
        )


def _tallies(statistics: Sequence[Statistics], shape: Shape) -> list[Tally]:
    tallies = [Tally.model_validate(own) for own in statistics]
    if not all(tally.fits(shape.outputs) for tally in tallies):
        raise ValueError("the counts are of another number of classes")
    return tallies
