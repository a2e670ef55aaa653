"""`history.csv`: a row for each site in each round, and one for all."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, Self

from pydantic import BaseModel, model_validator

from ecgfed_core.contracts import Task
from ecgfed_core.errors import EcgfedError
from ecgfed_core.storage import append_csv, naming, write_csv

Status = Literal["trained", "idle", "suspended", "rejected", "withheld", "missed", "combined", "skipped"]
VALIDATION = "validation_"


class Row(BaseModel):
    """Validation scores are those of the model that the round produced."""

    round: int
    site: str
    status: Status
    reason: str = ""
    train_loss: float | None = None
    probe_loss: float | None = None
    skill: float | None = None
    local_skill: float | None = None
    validation: dict[str, float | None] = {}
    epsilon: float | None = None
    epsilon_unit: str | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_columns(cls, row: Any) -> Any:
        """Older checkpoints have a key for each validation score."""
        scores = {key.removeprefix(VALIDATION): row[key] for key in row if key.startswith(VALIDATION)}
        return {"validation": scores} | row


@dataclass(frozen=True)
class History:
    path: Path
    tracked: tuple[str, ...]

    @classmethod
    def of(cls, path: Path, task: Task) -> Self:
        return cls(path, task.tracked_scores or tuple(task.score_titles)[:1])

    def cells(self, row: Row) -> dict[str, Any]:
        cells: dict[str, Any] = {}
        for key, value in row:
            cells |= (
                {VALIDATION + own: value.get(own) for own in self.tracked}
                if key == "validation"
                else {key: value}
            )
        return cells

    def write(self, settled_bytes: int, settled: list[Row], recent: list[Row]) -> int:
        """Rewrite only the end of the file, and return how many of its bytes are now settled."""
        if not self.path.exists() or not 0 < settled_bytes <= self.path.stat().st_size:
            write_csv(self.path, [self.cells(Row(round=0, site="", status="idle"))])
            settled_bytes = self.path.stat().st_size
        with naming(self.path), self.path.open("r+b") as file:
            file.seek(file.truncate(settled_bytes))
            self._append(file, settled)
            settled_bytes = file.tell()
            self._append(file, recent)
            file.flush()
            os.fsync(file.fileno())
        return settled_bytes

    def lacks(self, settled_bytes: int, recent: list[Row]) -> bool:
        """Whether the last round's rows, which the checkpoint holds too, must be written again."""
        if not self.path.exists():
            return True
        expected, held = io.BytesIO(), self.path.read_bytes()
        self._append(expected, recent)
        if len(held) < settled_bytes:
            raise EcgfedError(
                f"{self.path} is cut short, and no other file holds the rounds that it lost. Restore it from "
                "a copy, or delete it to go on without them; the model and its scores do not depend on it."
            )
        # A crash can leave a later round's rows here, which the server will replace.
        end = held[settled_bytes:]
        return end != expected.getvalue() and expected.getvalue().startswith(end)

    def _append(self, file: IO[bytes], rows: list[Row]) -> None:
        append_csv(file, (self.cells(row).values() for row in rows))
