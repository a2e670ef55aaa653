from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from ecgfed_core import RunConfig, UnusableRecordError
from ecgfed_core.contracts import (
    Contrast,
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
from ecgfed_plugins.shared.fields import field_value, fields_of
from ecgfed_plugins.shared.scores.chance import judge_errors
from ecgfed_plugins.shared.scores.errors import ERROR_SCORES, ErrorTally, error_intervals
from ecgfed_plugins.shared.scores.noised.errors import ErrorEstimator
from ecgfed_plugins.task.cutting import CuttingTask

if TYPE_CHECKING:
    from rich.console import RenderableType
    from torch import Tensor

AGES = [0.0, 120.0]
# The network sees the range as -3 to 3.
SPAN = 6.0
BANDS = 6


class Regression(CuttingTask):
    """A number for each record, such as the patient's age, from a field of its header or manifest."""

    name = "regression"
    targets = "number"
    score_titles: ClassVar[Mapping[str, str]] = ERROR_SCORES
    lower_is_better = True

    target: str = Field("age", min_length=1, description="The field to predict.")
    range: list[float] | None = Field(
        None, min_length=2, max_length=2, description="Its lowest and highest value; for age, 0 to 120."
    )

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        # It sets the scale of the outputs, which under privacy no patient's value may.
        if not self.range and self.target.casefold() != "age":
            raise ValueError(f"give the range in which {self.target} lies, as in range = [0, 100]")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range must rise, as in [0, 100]")
        return self

    def defaults(self) -> Mapping[str, Any]:
        return {**super().defaults(), "loss": "huber"}

    def shape(self, config: RunConfig) -> Shape:
        return self.shape_with(config, [self.target])

    def problems(self, config: RunConfig) -> Iterable[str]:
        if self.target.casefold() in map(str.casefold, fields_of(config)):
            yield f"{config.model.title} takes {self.target}, which it is to predict. Remove that input."

    def target_of(self, recording: Recording, config: RunConfig) -> NDArray[Any]:
        value, (low, high) = field_value(recording, self.target), self.range or AGES
        if not low <= value <= high:
            raise UnusableRecordError(f"{self.target} outside task.range", f"{value:g}")
        return np.array([((value - low) / (high - low) - 0.5) * SPAN], np.float32)

    def count_names(self, shape: Shape) -> Sequence[str]:
        lowest, highest = self.range or AGES
        edges = np.linspace(lowest, highest, BANDS + 1)
        return [f"{low:g} to {high:g}" for low, high in pairwise(edges)]

    def counts(self, targets: NDArray[Any], shape: Shape) -> Integers:
        bands = np.floor((targets.astype(np.float64) / SPAN + 0.5) * BANDS + 1e-6).clip(0, BANDS - 1)
        return np.asarray(bands == np.arange(BANDS), np.int64)

    def losses(self, outputs: Floats, targets: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.abs(outputs.astype(np.float64) - targets)[:, 0], np.float64)

    def contrasts(self, outputs: Floats, targets: NDArray[Any], shape: Shape) -> Mapping[str, Contrast]:
        # Bands are as far apart at every site. Its own quantiles would be close where patients are alike.
        bands = dict(zip(self.count_names(shape), self.counts(targets, shape).T > 0, strict=True))
        return {
            f"{low} against {high}": Contrast(outputs[:, 0], bands[low], bands[high])
            for low, high in combinations(bands, 2)
        }

    def statistics(self, predictions: Predictions, shape: Shape, detail: Detail) -> Statistics:
        patients = predictions.patients if detail == "test" else None
        return ErrorTally.count(*self._columns(predictions), self.range or AGES, patients).model_dump()

    def add(self, statistics: Sequence[Statistics], shape: Shape) -> Statistics:
        return ErrorTally.total(statistics).model_dump()

    def scores(self, statistics: Statistics, shape: Shape) -> dict[str, Any]:
        return ErrorTally.model_validate(statistics).scores(self.range or AGES)

    def intervals(self, predictions: Predictions, shape: Shape) -> dict[str, Any] | None:
        return error_intervals(*self._columns(predictions), predictions.patients)

    def estimator(self, shape: Shape, part: HeldOut) -> Estimator:
        return ErrorEstimator(self.range or AGES, self._columns)

    def values(self, outputs: Tensor) -> Tensor:
        values: Tensor = self._in_own_units(outputs)
        return values

    def answers(self, outputs: Floats, thresholds: Floats, shape: Shape) -> Mapping[str, Sequence[Any]]:
        return {self.target: self._in_own_units(outputs[:, 0]).tolist()}

    def chance_notes(self, test: Mapping[str, Any]) -> Iterable[str]:
        return judge_errors(test)

    def describe(self, metrics: Mapping[str, Any]) -> Iterable[RenderableType]:
        from ecgfed_plugins.shared.scores.tables import describe_errors

        return describe_errors(metrics)

    def _columns(self, predictions: Predictions) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        predicted, true = (own[:, 0].astype(np.float64) for own in (predictions.outputs, predictions.targets))
        return self._in_own_units(predicted), self._in_own_units(true)

    def _in_own_units(self, scaled: Any) -> Any:
        low, high = self.range or AGES
        return low + (scaled / SPAN + 0.5) * (high - low)
