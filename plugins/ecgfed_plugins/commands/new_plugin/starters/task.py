from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ecgfed_core import RunConfig, UnusableRecordError, hookimpl
from ecgfed_core.contracts import (
    Detail,
    Floats,
    Predictions,
    RecordExamples,
    Recording,
    Shape,
    Statistics,
    Task,
    pick_leads,
)

if TYPE_CHECKING:
    from torch import Tensor

# In beats a minute. A network learns best where its targets are near 0, and vary by about 1.
USUAL, SPREAD = 80.0, 25.0


class Starter(Task):
    """The heart rate in the first seconds of a recording."""

    name = "starter"
    targets = "number"
    score_titles: ClassVar[Mapping[str, str]] = {"error": "Mean error in beats a minute"}
    lower_is_better = True

    seconds: float = Field(8.0, ge=3, le=60, description="The length of the strip.")

    def defaults(self) -> Mapping[str, Any]:
        return {"rate": 100.0, "leads": ["II"], "model": "strip_cnn", "loss": "huber"}

    def shape(self, config: RunConfig) -> Shape:
        return Shape(
            classes=["heart rate"],
            leads=config.lead_names,
            rate=config.rate,
            samples=round(self.seconds * config.rate),
            unit="record",
            example="strip",
        )

    def examples(self, recording: Recording, config: RunConfig, labelled: bool) -> RecordExamples:
        from scipy.signal import resample  # Imported here, so that `ecgfed --help` stays instant.

        length, leads = round(self.seconds * recording.rate), pick_leads(recording, config.lead_names)
        strip = np.stack([lead[:length] for lead in leads.values()])
        if strip.shape[1] < length:
            raise UnusableRecordError(f"shorter than {self.seconds:g} s")
        if not (np.isfinite(strip).all() and np.ptp(strip, axis=1).all()):
            raise UnusableRecordError("a gap or a flat lead")
        resampled = resample(strip, self.shape(config).samples, axis=1).astype(np.float32)
        one = RecordExamples({"signal": config.filter.apply(resampled, config.rate)[None]}, np.array([0]))
        if not labelled:
            return one
        # The segmenter gives the dataset's annotations if it has any, and else finds the beats itself.
        peaks = config.segmenter.find(replace(recording, signal=strip, leads=tuple(leads)))
        if len(peaks := peaks[peaks < length]) < 2:
            raise UnusableRecordError("under two beats")
        heart_rate = 60 * recording.rate / np.diff(peaks).mean()
        return replace(one, targets=np.array([[(heart_rate - USUAL) / SPREAD]], np.float32))

    def losses(self, outputs: Floats, targets: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.abs(outputs - targets)[:, 0], np.float64)

    def statistics(self, predictions: Predictions, shape: Shape, detail: Detail) -> Statistics:
        """Sums, since those of several sites add up, where means would not."""
        errors = SPREAD * self.losses(predictions.outputs, predictions.targets)
        return {"strips": len(errors), "errors": float(errors.sum())}

    def scores(self, statistics: Statistics, shape: Shape) -> dict[str, Any]:
        strips = statistics["strips"]
        return {"strips": strips, "error": statistics["errors"] / strips if strips else None}

    def values(self, outputs: Tensor) -> Tensor:
        return USUAL + SPREAD * outputs

    def answers(self, outputs: Floats, thresholds: Floats, shape: Shape) -> Mapping[str, Sequence[Any]]:
        return {"beats_a_minute": (USUAL + SPREAD * outputs[:, 0]).tolist()}


@hookimpl
def register_tasks(register: Callable[[type[Task]], None]) -> None:
    register(Starter)
