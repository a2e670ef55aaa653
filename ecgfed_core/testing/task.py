"""The suite for tasks."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any, ClassVar, get_args

import numpy as np
import pytest
import torch
from rich.console import Console

from ecgfed_core.api import carry_out
from ecgfed_core.config import RunConfig
from ecgfed_core.config.catalog import Catalog
from ecgfed_core.config.runfile import RunFile
from ecgfed_core.contracts import (
    UNLABELLED,
    Decision,
    Detail,
    HeldOut,
    NoisedSum,
    Predictions,
    Recording,
    Shape,
    Task,
)
from ecgfed_core.data.assessment import predictions_of
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.errors import UnusableRecordError
from ecgfed_core.learning.trained import read_model
from ecgfed_core.observer import Observer
from ecgfed_core.store.folder import RunFolder
from ecgfed_core.testing.base import PluginSuite, through_json
from ecgfed_core.testing.samples import asking_for

SHORT_RUN = {
    "rounds": 3,
    "report": False,
    "dataset": {"patients": 90, "seconds": 10},
    "partitioner": {"sites": 2},
    "train": {"epochs": 2, "batch_size": 16, "learning_rate": 0.003, "precision": "fp32"},
    "transport": "plain",
    "runtime": {"workers": 1},
}


class TaskSuite(PluginSuite):
    """Tries the task in a short run on simulated patients.

    `run` holds any run-file keys to change in that run, and `plugins` the modules with hooks that it needs.
    """

    plugin: Task
    run: ClassVar[dict[str, Any]] = {}
    plugins: ClassVar[Sequence[object]] = ()
    # How far a score from added statistics may be from that of all rows at once.
    tolerance = 1e-6

    def _config(self) -> RunConfig:
        catalog = Catalog(self.plugins)
        catalog.adopt([self.plugin])
        short = RunFile.of(SHORT_RUN | {"task": self.plugin.table()}, "the suite's run", catalog)
        return short.under(self.run).changed().validate()

    def _recording(self, config: RunConfig) -> Recording:
        recording = config.dataset.read(config.dataset.sources(Observer())[0])
        return replace(recording, classes=recording.classes or config.dataset.classes())

    def _predictions(self) -> tuple[Task, Shape, Predictions]:
        """Random outputs against the run's own targets."""
        config = self._config()
        cohort, task = load_cohort(config, Observer()), config.task
        rows, shape = np.flatnonzero(cohort.labelled), cohort.shape
        outputs = np.random.default_rng(0).normal(size=(len(rows), shape.outputs)).astype(np.float32)
        predictions = predictions_of(task, cohort, rows, outputs, Decision(0 * outputs[0], 0 * outputs[0]))
        return task, shape, replace(predictions, missed=0 * predictions.missed)

    def _details(self) -> Iterator[Detail]:
        yield from ("round", "tuning", "test") if self.plugin.is_tuned() else ("round", "test")

    def test_inputs_match_their_specs_and_only_those_asked_for_are_given(self) -> None:
        config = self._config()
        offered, recording = config.task.inputs(config, config.shape), self._recording(config)
        assert offered["signal"].size == config.shape.size_of("signal")
        for names in (["signal"], list(offered)):
            examples = config.task.examples(recording, asking_for(config, names), True)
            assert examples.targets is not None and len(examples.targets) == len(examples.samples) > 0
            assert sorted([*examples.inputs, *examples.record_inputs]) == sorted(names)
            for rows, inputs in (((len(examples.samples),), examples.inputs), ((), examples.record_inputs)):
                for name, array in inputs.items():
                    assert array.shape == (*rows, *offered[name].size), name
                    assert array.dtype == np.float32 and np.isfinite(array).all(), name

    def test_examples_are_repeatable_and_leave_the_recording_alone(self) -> None:
        config = self._config()
        recording = self._recording(config)
        first, again = (config.task.examples(recording, config, True) for _ in range(2))
        np.testing.assert_equal(vars(first), vars(again))
        np.testing.assert_array_equal(recording.signal, self._recording(config).signal)

    def test_a_recording_without_labels_gives_examples_to_answer(self) -> None:
        config = self._config()
        recording = self._recording(config)
        fields = {name: text for name, text in recording.fields.items() if name in config.model.inputs()}
        marks = recording.annotations and replace(
            recording.annotations, labels=np.full_like(recording.annotations.labels, UNLABELLED)
        )
        bare = replace(recording, annotations=marks, label=UNLABELLED, findings=None, fields=fields)
        examples = config.task.examples(bare, config, False)
        assert len(examples.inputs["signal"]) == len(examples.samples) > 0

    def test_a_broken_recording_is_left_out_or_mended(self) -> None:
        config = self._config()
        recording = self._recording(config)
        gap = np.where(np.arange(recording.signal.shape[1]) // 20 == 30, np.float32("nan"), recording.signal)
        for signal in (recording.signal[:, :0], recording.signal[:, :5], 0 * recording.signal, gap):
            try:
                examples = config.task.examples(replace(recording, signal=signal), config, True)
            except UnusableRecordError:
                continue
            assert examples.inputs["signal"].shape[1:] == config.shape.size_of("signal")
            assert all(np.isfinite(array).all() for array in examples.inputs.values())

    def test_each_example_counts_at_most_once_in_each_column(self) -> None:
        """Differential privacy rests on this, and on a row that depends on no other example."""
        task, shape, predictions = self._predictions()
        counts = task.counts(predictions.targets, shape)
        assert counts.shape == (len(predictions.targets), len(task.count_names(shape)))
        assert np.isin(counts, (0, 1)).all()
        for size in (0, 1, 5):
            np.testing.assert_array_equal(task.counts(predictions.targets[:size], shape), counts[:size])
            assert task.strata(predictions.targets[:size], shape).shape == (size,)

    def test_each_row_contributes_to_a_noised_sum_by_itself(self) -> None:
        """The privacy of held-out patients rests on this."""
        task, shape, predictions = self._predictions()
        for estimator in filter(None, (task.estimator(shape, part) for part in get_args(HeldOut))):
            vectors = estimator.contributions(predictions)
            assert vectors.shape == (len(predictions.targets), estimator.length)
            for rows in (slice(0), slice(1), slice(3, 8)):
                np.testing.assert_allclose(estimator.contributions(predictions.rows(rows)), vectors[rows])
            scores = through_json(estimator.scores(NoisedSum(total=vectors.sum(0).tolist(), deviation=1e-3)))
            assert task.score_titles.keys() <= scores.keys() & scores["noise"].keys()

    def test_statistics_are_json_and_add_up(self) -> None:
        task, shape, predictions = self._predictions()
        # Sites hold whole patients: here none, one, and two shares of the rest.
        patient = np.unique(predictions.patients, return_inverse=True)[1]
        site = np.where(patient, 2 + patient % 2, 1)
        parts = [predictions.rows(site == own) for own in range(4)]
        for detail in self._details():
            whole = task.scores(task.statistics(predictions, shape, detail), shape)
            each = [through_json(task.statistics(part, shape, detail)) for part in parts]
            added = through_json(task.scores(through_json(task.add(each, shape)), shape))
            assert added == _roughly(whole, self.tolerance)

    def test_statistics_tell_neither_who_the_patients_are_nor_their_order(self) -> None:
        task, shape, predictions = self._predictions()
        others = predictions.rows(slice(None, None, -1))
        others = replace(others, patients=others.patients + 1000, records=others.records + 1000)
        for detail in self._details():
            own, theirs = (task.statistics(rows, shape, detail) for rows in (predictions, others))
            assert through_json(own) == _roughly(theirs)

    def test_scores_are_as_titled_and_none_without_rows(self) -> None:
        task, shape, predictions = self._predictions()
        tracked = task.tracked_scores or list(task.score_titles)[:1]
        for detail in self._details():
            keys = list(task.score_titles) if detail == "test" else tracked
            some, none = (
                through_json(task.scores(task.statistics(rows, shape, detail), shape))
                for rows in (predictions, predictions.rows(slice(0)))
            )
            assert keys and all(isinstance(some[key], int | float) and none[key] is None for key in keys)
        through_json([task.intervals(rows, shape) for rows in (predictions, predictions.rows(slice(0)))])

    def test_each_row_gets_its_own_loss_value_and_answer(self) -> None:
        task, shape, predictions = self._predictions()
        counts = task.counts(predictions.targets, shape).sum(0).tolist()
        offset, thresholds, _ = task.decision(counts, None, shape)
        assert offset.shape == thresholds.shape == (shape.outputs,) and np.isfinite(offset + thresholds).all()
        losses = task.losses(predictions.outputs, predictions.targets)
        answers = task.answers(predictions.outputs, thresholds, shape)
        assert answers and np.isfinite(losses).all()
        for size in (0, 1, 5):
            outputs, targets = predictions.outputs[:size], predictions.targets[:size]
            np.testing.assert_allclose(task.losses(outputs, targets), losses[:size], rtol=1e-5, strict=True)
            assert len(task.values(torch.from_numpy(outputs))) == size
            expected = {name: list(column[:size]) for name, column in answers.items()}
            assert through_json(dict(task.answers(outputs, thresholds, shape))) == _roughly(expected)

    def test_a_record_of_like_examples_gets_their_value(self) -> None:
        task, _, predictions = self._predictions()
        outputs, records = predictions.outputs[:3], np.array([2, 0, 1, 2, 2])
        pooled = task.pool(outputs[records], records)
        torch.testing.assert_close(*(task.values(torch.from_numpy(own).float()) for own in (pooled, outputs)))
        assert task.pool(outputs[:0], records[:0]).shape == outputs[:0].shape

    def test_contrasts_set_rows_apart(self) -> None:
        task, shape, predictions = self._predictions()
        for scores, low, high in task.contrasts(predictions.outputs, predictions.targets, shape).values():
            assert scores.shape == low.shape == high.shape == (len(predictions.targets),)
            assert not (low & high).any()

    def test_a_short_run_learns_and_its_model_opens(self, tmp_path: Path) -> None:
        config, task = self._config(), self.plugin
        untrained, trained = (
            carry_out(own, RunFolder(tmp_path / str(own.rounds)), False, Catalog(self.plugins), Observer())
            for own in (config.model_copy(update={"rounds": 0}), config)
        )
        before, after = (own.metrics["test"][next(iter(task.score_titles))] for own in (untrained, trained))
        assert after < before if task.lower_is_better else after > before
        assert read_model(RunFolder(trained.folder).model, config).shape == config.shape
        for metrics in (
            trained.metrics,
            {key: own for key, own in trained.metrics.items() if key != "sites"},
        ):
            Console(file=(screen := StringIO())).print(*task.describe(metrics))
            assert screen.getvalue().strip()


def _roughly(value: object, within: float | None = None) -> Any:
    """Equal to any JSON value that differs from this one only by rounding, or by `within`."""
    return json.loads(
        json.dumps(value, allow_nan=False), parse_float=lambda text: pytest.approx(float(text), 1e-5, within)
    )
