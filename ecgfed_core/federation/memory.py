"""What a site remembers between messages, apart from the global model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ecgfed_core.data.recording import Floats
from ecgfed_core.storage import load_arrays, save_arrays

MEMORY = "local.safetensors"


@dataclass
class Memory:
    """What a site has computed from its training data, and the ledger that pays for it.

    They are one file, saved before a reply leaves. A repeated request is answered from it, so a
    crash neither hides a release from the ledger nor spends the budget twice.
    """

    data: str
    class_counts: list[float] | None = None
    round: int = 0
    train_loss: float | None = None
    ledger: dict[str, Any] = field(default_factory=dict)
    weights: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def load(cls, path: Path) -> "Memory":
        arrays, notes = load_arrays(path)
        return cls(**notes, weights=arrays["weights"])

    def save(self, path: Path) -> None:
        notes = dict(vars(self))
        save_arrays(path, {"weights": notes.pop("weights")}, notes)
