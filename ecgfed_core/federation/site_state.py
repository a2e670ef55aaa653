"""What a site keeps between messages, apart from the global model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.errors import EcgfedError
from ecgfed_core.storage import load_arrays, save_arrays
from ecgfed_core.store.folder import RunFolder

SITE_STATE = "local.safetensors"


@dataclass
class SiteState:
    """What a site has computed from its training data, and the state of the guard that pays for it.

    They are one file, saved before a reply leaves. A repeated request is answered from it, so a
    crash neither hides a release from the guard nor spends the budget twice.
    """

    data: str
    # Of the records that the site trains on, and the digest of its holding. Format 1 has neither.
    signatures: list[str] | None = None
    holding: str | None = None
    class_counts: list[float] | None = None
    round: int = 0
    train_loss: float | None = None
    guard: dict[str, Any] = field(default_factory=dict)
    # The local model of `round` or, under shared noise, the site's term of that round's sum.
    weights: NDArray[Any] = field(default_factory=lambda: np.zeros(0, np.float32))
    # As `Aggregator.correction` got it in that round. It is kept only for an aggregator that uses it.
    drift: NDArray[Any] | None = None

    @classmethod
    def load(cls, path: Path) -> SiteState:
        arrays, notes = load_arrays(path)
        notes.pop("records", None)  # Format 1 has another kind of signature under this name.
        return cls(guard=notes.pop("ledger"), **notes, weights=arrays["weights"], drift=arrays.get("drift"))

    def save(self, path: Path) -> None:
        notes = dict(vars(self))
        notes["ledger"] = notes.pop("guard")
        arrays = {key: array for key in ("weights", "drift") if (array := notes.pop(key)) is not None}
        save_arrays(path, arrays, notes)


def site_states(folder: RunFolder) -> list[SiteState]:
    """Of every site that a run folder holds, in any fold."""
    return [SiteState.load(path) for path in folder.path.rglob(SITE_STATE)]


def check_unchanged(folder: RunFolder, fingerprint: str) -> None:
    if any(state.data != fingerprint for state in site_states(folder)):
        raise EcgfedError(f"The data has changed since {folder.path} began. Restore it, or start anew.")
