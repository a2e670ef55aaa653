"""A model's answers for new recordings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ecgfed_core import Examples, NotFiniteError, Observer, TrainedModel, load_model
from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.commands.predict.reading import Paths, Read, Reader, Unusable, find_records
from ecgfed_plugins.dataset.formats import ReadOptions
from ecgfed_plugins.dataset.lookahead import map_ahead


@dataclass(frozen=True)
class Labelled:
    """A record's answers: a row for each example, or a single row where the whole record gets one.

    `columns` are the task's, with the answer itself first. `probabilities` has a column for each of the
    model's outputs; where the task predicts numbers, it holds those. `samples` places each example at the
    record's own `rate`, and is None where the whole record gets one answer.
    """

    record: str
    columns: Mapping[str, Sequence[Any]]
    probabilities: Floats
    samples: Integers | None
    rate: float
    facts: Mapping[str, str]
    notes: list[str]

    @property
    def answers(self) -> Sequence[Any]:
        return next(iter(self.columns.values()))


def predict(
    model: TrainedModel | str | Path,
    paths: Paths,
    *,
    read_options: ReadOptions | None = None,
    lead: str | None = None,
    skip: Path | None = None,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> Iterator[Labelled | Unusable]:
    """An answer for each recording under `paths`, from a model or from the run folder that holds one.

    `lead` stands in where a record lacks the model's.
    """
    model = model if isinstance(model, TrainedModel) else load_model(model, plugins=plugins)
    observer, reader = observer or Observer(), Reader(model, read_options, lead)
    records = find_records(paths, skip, observer)
    for done, read in enumerate(map_ahead(reader.read, records), 1):
        yield read if isinstance(read, Unusable) else _label(model, read)
        observer.progress("Predicting", done, len(records))


def _label(model: TrainedModel, read: Read) -> Labelled | Unusable:
    task, shape, examples = model.config.task, model.shape, read.examples
    try:
        outputs = model.logits(Examples(examples, slice(None), model.config.model.inputs())).numpy()
    except NotFiniteError:
        return Unusable(read.record, "the model's outputs for it are not finite")
    if not len(outputs):
        return Unusable(read.record, "no examples")
    samples: Integers | None = np.rint(examples.samples * (read.rate / shape.rate)).astype(np.int64)
    if shape.unit == "record":
        outputs, samples = task.pool(outputs, np.zeros(len(outputs), np.int64)), None
    thresholds = model.thresholds
    if model.calibration:
        outputs, thresholds = model.calibration.of(outputs), model.calibration.of(thresholds)
    columns = task.answers(outputs, thresholds, shape)
    values = task.values(torch.from_numpy(outputs)).float().numpy()
    return Labelled(read.record, columns, values, samples, read.rate, examples.facts, [*examples.notes])
