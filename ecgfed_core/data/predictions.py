"""A model's outputs on labelled data. They name patients, so they stay where the data is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.storage import load_arrays, save_arrays

_STORED_AS = {"outputs": "logits", "targets": "labels"}


@dataclass(frozen=True)
class Predictions:
    """A row for each example, or for each record where targets belong to records.

    `thresholds` are by row, since folds choose their own. `missed` has a count for each output.
    Answers and ranks follow from `outputs`, and probabilities from `calibrated`, if there is one.
    """

    outputs: Floats
    targets: NDArray[Any]
    patients: Integers
    records: Integers
    thresholds: Floats
    missed: Integers
    calibrated: NDArray[Any] | None = None

    @property
    def as_read(self) -> NDArray[Any]:
        """The outputs whose values users read."""
        return self.outputs if self.calibrated is None else self.calibrated

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        rows: dict[str, Any] = {
            key: np.concatenate([vars(part)[key] for part in parts])
            for key in parts[0]._arrays.keys() - {"calibrated"}
        }
        rows["calibrated"] = np.concatenate([part.as_read for part in parts])
        rows["missed"] = np.sum([part.missed for part in parts], 0)
        return cls(**rows)

    def rows(self, chosen: NDArray[Any] | slice) -> Self:
        rows = {key: array[chosen] for key, array in self._arrays.items() if key != "missed"}
        return type(self)(**rows, missed=self.missed)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_arrays(path)[0]
        arrays.setdefault("thresholds", np.zeros_like(arrays["logits"]))
        return cls(
            **{
                key: arrays[name]
                for key in cls.__dataclass_fields__
                if (name := _STORED_AS.get(key, key)) in arrays
            }
        )

    def save(self, path: Path) -> None:
        save_arrays(path, {_STORED_AS.get(key, key): array for key, array in self._arrays.items()}, {})

    @property
    def _arrays(self) -> dict[str, Any]:
        return {key: array for key, array in vars(self).items() if array is not None}
