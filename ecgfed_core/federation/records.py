"""What the server writes down: its checkpoint and `history.csv`."""

import io
import os
from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from ecgfed_core.contracts import Spend
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation.messages import Introduction
from ecgfed_core.federation.suspension import Standing
from ecgfed_core.metrics import Tally
from ecgfed_core.storage import FORMAT, append_csv, check_format, naming, write_csv

Status = Literal["trained", "idle", "suspended", "rejected", "withheld", "missed", "combined", "skipped"]


class Row(BaseModel):
    """A line of history.csv. Validation figures are those of the model that the round produced."""

    round: int
    site: str
    status: Status
    reason: str = ""
    train_loss: float | None = None
    probe_loss: float | None = None
    skill: float | None = None
    local_skill: float | None = None
    validation_accuracy: float | None = None
    validation_balanced_accuracy: float | None = None
    epsilon: float | None = None
    epsilon_unit: str | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float | None = None


class Member(BaseModel):
    """What the server knows of a site. `applied` is the last change that the site has confirmed."""

    introduction: Introduction
    standing: Standing = Standing()
    applied: int = -1
    spent: Spend | None = None
    suspended_rounds: list[int] = []


class Final(BaseModel):
    """A site's counts for the final model."""

    validation: Tally
    test: Tally


class Checkpoint(BaseModel):
    """The server's state after `round`. It holds no weights."""

    format: int = FORMAT
    round: int = 0
    weights: int
    members: dict[str, Member]
    doubts: list[str] = []
    lifts: list[float] | None = None
    # The sites at which training has diverged since a round was last combined, and how.
    diverged: dict[str, str] = {}
    # The last round's rows, which await their validation figures, and the bytes of history.csv before them.
    recent: list[Row] = []
    settled_bytes: int = 0
    totals: Counter[str] = Counter()
    seconds: float = 0.0
    # So that a site that missed the end can come later, without the others.
    final: dict[str, Final] = {}

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            checkpoint = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise EcgfedError(
                f"{path} is damaged or from a newer ecgfed. Restore it from a copy, upgrade, or start anew."
            ) from None
        check_format(path, checkpoint.format)
        return checkpoint


def mend_history(path: Path, state: Checkpoint) -> bool:
    """Restore the last round's rows, which the checkpoint holds too, and say whether there was need."""
    if not path.exists():
        state.doubts += [f"history.csv was lost, and begins at round {state.round}."] * (state.round > 1)
    else:
        recent, held = io.BytesIO(), path.read_bytes()
        append_csv(recent, (dict(row).values() for row in state.recent))
        if len(held) < state.settled_bytes:
            raise EcgfedError(
                f"{path} is cut short, and no other file holds the rounds that it lost. Restore it from a "
                "copy, or delete it to go on without them; the model and its scores do not depend on it."
            )
        end = held[state.settled_bytes :]
        # A crash can leave a later round's rows here, which the server will replace.
        if end == recent.getvalue() or not recent.getvalue().startswith(end):
            return False
    state.settled_bytes = write_history(path, state.settled_bytes, [], state.recent)
    return True


def write_history(path: Path, settled_bytes: int, settled: list[Row], recent: list[Row]) -> int:
    """Rewrite only the end of the file, and return how many of its bytes are now settled."""
    if not path.exists() or not 0 < settled_bytes <= path.stat().st_size:
        write_csv(path, [Row.model_fields])
        settled_bytes = path.stat().st_size
    with naming(path), path.open("r+b") as file:
        file.seek(file.truncate(settled_bytes))
        append_csv(file, (dict(row).values() for row in settled))
        settled_bytes = file.tell()
        append_csv(file, (dict(row).values() for row in recent))
        file.flush()
        os.fsync(file.fileno())
    return settled_bytes
