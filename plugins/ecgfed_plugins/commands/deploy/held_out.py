"""What leaves a site about its validation and test patients in a private run: one noised sum for each set.

A patient keeps one role for life, so each is in training or in one of these sums, and never in two. Each of
the three may therefore spend the run's whole epsilon and delta.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from ecgfed_core import EcgfedError, RunConfig, write_file
from ecgfed_core.contracts import Estimator, HeldOut, NoisedSum, Predictions, Shape

RELEASED = "held_out.json"
ROWS_AT_ONCE = 1024
_SUMS = TypeAdapter(dict[HeldOut, NoisedSum])


@dataclass(frozen=True)
class HeldOutSums:
    """`home` is the site's folder in the run."""

    home: Path
    config: RunConfig
    shape: Shape

    @property
    def can_leave(self) -> bool:
        return bool(self.config.task.estimator(self.shape, "test") and self.config.privacy.release_noise())

    def released(self) -> dict[HeldOut, NoisedSum]:
        if not (path := self.home / RELEASED).exists():
            return {}
        try:
            return _SUMS.validate_json(path.read_bytes())
        except ValidationError:
            raise EcgfedError(f"{path} is damaged. Restore it from a copy, or start a new run.") from None

    def release(self, part: HeldOut, predictions: Predictions) -> NoisedSum | None:
        """Drawn once and kept on disk. A later request gets the same sum, whatever model it is about."""
        privacy, released = self.config.privacy, self.released()
        if part in released:
            return released[part]
        estimator, promise = self.config.task.estimator(self.shape, part), privacy.promise()
        if not (estimator and promise and (deviation := privacy.release_noise())):
            return None
        # A protected beat does not add a record's row. It changes the row, which can turn it right round.
        reach = 2 if promise.unit == "beat" and self.shape.unit == "record" else 1
        total = sum_over_units(estimator, predictions, promise.unit) / reach
        if (noised := privacy.release(total, f"{self.home.name} {part}")) is None:
            return None
        released[part] = NoisedSum(total=(reach * noised).tolist(), deviation=reach * deviation)
        write_file(self.home / RELEASED, _SUMS.dump_json(released))
        return released[part]


def sum_over_units(estimator: Estimator, predictions: Predictions, unit: str) -> NDArray[np.float64]:
    """Each unit adds the mean of its rows, and so a vector of norm at most 1, whatever the task gives."""
    rows = np.arange(len(predictions.targets))
    owners = {"beat": rows, "record": predictions.records}.get(unit, predictions.patients)
    _, owner_of_row, sizes = np.unique(owners, return_inverse=True, return_counts=True)
    total = np.zeros(estimator.length)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        chunk = slice(start, start + ROWS_AT_ONCE)
        vectors = estimator.contributions(predictions.rows(chunk)).astype(np.float64)
        with np.errstate(over="ignore"):
            norms = np.linalg.norm(vectors, axis=1)
        sound = np.isfinite(norms)
        total += 1 / (norms.clip(1) * sizes[owner_of_row[chunk]])[sound] @ vectors[sound]
    return total
