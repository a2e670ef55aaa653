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
    `groups` has a column of names for each of `Task.grouped_by`.
    """

    outputs: Floats
    targets: NDArray[Any]
    patients: Integers
    records: Integers
    thresholds: Floats
    missed: Integers
    calibrated: NDArray[Any] | None = None
    groups: NDArray[np.str_] | None = None

    @property
    def as_read(self) -> NDArray[Any]:
        """The outputs whose values users read."""
        return self.outputs if self.calibrated is None else self.calibrated

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        rows: dict[str, Any] = {
            key: np.concatenate([vars(part)[key] for part in parts])
            for key in parts[0]._arrays.keys() - {"calibrated", "groups"}
        }
        rows["calibrated"] = np.concatenate([part.as_read for part in parts])
        if groups := [part.groups for part in parts if part.groups is not None]:
            rows["groups"] = np.concatenate(groups)
        rows["missed"] = np.sum([part.missed for part in parts], 0)
        return cls(**rows)

    def rows(self, chosen: NDArray[Any] | slice) -> Self:
        rows = {key: array[chosen] for key, array in self._arrays.items() if key != "missed"}
        return type(self)(**rows, missed=self.missed)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, notes = load_arrays(path)
        if "groups" in arrays:
            arrays["groups"] = np.array(notes["groups"], str)[arrays["groups"]]
        arrays.setdefault("thresholds", np.zeros_like(arrays["logits"]))
        return cls(
            **{
                key: arrays[name]
                for key in cls.__dataclass_fields__
                if (name := _STORED_AS.get(key, key)) in arrays
            }
        )

    def save(self, path: Path) -> None:
        arrays, notes = {_STORED_AS.get(key, key): array for key, array in self._arrays.items()}, {}
        if self.groups is not None:
            names, arrays["groups"] = np.unique(self.groups, return_inverse=True)
            notes["groups"] = names.tolist()
        save_arrays(path, arrays, notes)

    @property
    def _arrays(self) -> dict[str, Any]:
        return {key: array for key, array in vars(self).items() if array is not None}
