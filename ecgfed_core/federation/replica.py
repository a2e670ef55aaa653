"""A party's copy of the global model, which it keeps up to date from each round's change."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from ecgfed_core.contracts import Aggregator, Codec
from ecgfed_core.data.recording import Floats
from ecgfed_core.errors import EcgfedError, RefusedMessageError
from ecgfed_core.federation.link import ClearCodec
from ecgfed_core.federation.messages import Change, Snapshot
from ecgfed_core.storage import Arrays, load_arrays, save_arrays

FILE = "global.safetensors"
MEAN = "mean of rounds"


class Replica:
    """Every site holds one; the server does only where it can read updates. All take the same steps.

    Changes are of the `moving` weights. After the last of the `averaged` rounds, those are their mean.
    """

    def __init__(
        self,
        folder: Path,
        moving: NDArray[np.bool_],
        aggregator: Aggregator,
        codec: Codec,
        averaged: range = range(0),
        fewest_sites: int = 0,
    ) -> None:
        self._path, self._aggregator, self._codec = folder / FILE, aggregator, codec
        self._averaged, self._fewest_sites = averaged, fewest_sites
        self.moving = slice(None) if moving.all() else moving
        self._state, notes = load_arrays(self._path) if self._path.exists() else ({}, {"round": -1})
        self.round: int = notes["round"]
        # Steps that were not finite, and so not taken.
        self.skipped: int = notes.get("skipped", 0)
        self.weights = self._state.pop("weights", np.zeros(len(moving), np.float32))

    def catch_up(self, changes: Iterable[Change]) -> None:
        """Apply the changes that are new. One seen before is passed over, so a round can be repeated."""
        before = self.round
        for change in changes:
            if change.round > self.round + 1:
                raise RefusedMessageError(f"it skips the change of round {self.round + 1}")
            if change.round == self.round + 1:
                self._apply(change)
                self.round = change.round
                if self.round in self._averaged:
                    self._average()
        if self.round > before:
            self._save()

    def snapshot(self) -> Snapshot:
        return Snapshot(
            round=self.round, payload=safetensors.numpy.save(self._arrays()), skipped_steps=self.skipped
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Go straight to a later round. Like a change, a snapshot that is not new is passed over."""
        if snapshot.round <= self.round:
            return
        try:
            state = safetensors.numpy.load(snapshot.payload)
            weights = state.pop("weights")
        except SafetensorError, KeyError:
            raise RefusedMessageError("its snapshot is not one of a model") from None
        if (weights.shape, weights.dtype) != (self.weights.shape, self.weights.dtype):
            raise RefusedMessageError("its snapshot does not fit this site's network")
        self.weights, self._state = weights, state
        self.round, self.skipped = snapshot.round, snapshot.skipped_steps
        self._save()

    def _arrays(self) -> Arrays:
        arrays = {**self._state, "weights": self.weights}
        return {name: np.asarray(array, order="C") for name, array in arrays.items()}

    def _save(self) -> None:
        save_arrays(self._path, self._arrays(), {"round": self.round, "skipped": self.skipped})

    def _apply(self, change: Change) -> None:
        if change.payload is None:
            return
        if change.round == 0:
            if not ClearCodec().accepts(change.payload, len(self.weights)):
                raise RefusedMessageError("its initial model does not fit this site's network")
            self.weights = ClearCodec().decode(change.payload, len(self.weights))
            return
        if change.sites < self._fewest_sites:
            raise RefusedMessageError(
                f"its sum is of {change.sites} sites, and only one of {self._fewest_sites} has enough noise"
            )
        state, before = {name: array.copy() for name, array in self._state.items()}, self.weights[self.moving]
        with np.errstate(all="ignore"):
            mean = self._codec.decode(change.payload, len(before)) / np.float32(change.divisor)
            stepped = checked(self._aggregator.step(before, mean, state), mean, self._aggregator, "step")
        # The last line of defence, and the only one for a sum that the server could not read.
        if np.isfinite(stepped).all():
            self._move_to(stepped)
            self._state = state
        else:
            self.skipped += 1

    def _average(self) -> None:
        now, count = self.weights[self.moving], self._averaged.index(self.round) + 1
        mean = self._state.get(MEAN, now)
        self._state[MEAN] = mean + (now - mean) / np.float32(count)
        if count == len(self._averaged):
            self._move_to(self._state.pop(MEAN))

    def _move_to(self, values: Floats) -> None:
        self.weights = self.weights.copy()
        self.weights[self.moving] = values


def checked(result: Floats, like: Floats, aggregator: Aggregator, method: str) -> Floats:
    if np.shape(result) != like.shape:
        raise EcgfedError(f"{aggregator.title}: {method} must return a flat array of {len(like)} values.")
    return np.asarray(result, np.float32)
