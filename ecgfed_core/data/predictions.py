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
    """

    outputs: Floats
    targets: NDArray[Any]
    patients: Integers
    records: Integers
    thresholds: Floats
    missed: Integers

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        rows: dict[str, Any] = {
            key: np.concatenate([vars(part)[key] for part in parts]) for key in vars(parts[0])
        }
        rows["missed"] = np.sum([part.missed for part in parts], 0)
        return cls(**rows)

    def rows(self, chosen: NDArray[Any] | slice) -> Self:
        rows = {key: array[chosen] for key, array in vars(self).items() if key != "missed"}
        return type(self)(**rows, missed=self.missed)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_arrays(path)[0]
        arrays.setdefault("thresholds", np.zeros_like(arrays["logits"]))
        return cls(**{key: arrays[_STORED_AS.get(key, key)] for key in cls.__dataclass_fields__})

    def save(self, path: Path) -> None:
        save_arrays(path, {_STORED_AS.get(key, key): array for key, array in vars(self).items()}, {})
