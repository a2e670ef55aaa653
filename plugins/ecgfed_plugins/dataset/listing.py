"""Datasets that can tell every record which they hold, and not only those which a run takes."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from ecgfed_core.contracts import Dataset


@dataclass(frozen=True)
class Listed:
    """A record's file and class. If it is no source of a run, `passed_over` says why."""

    path: Path
    label: str = ""
    passed_over: str = ""


class FileDataset(Dataset):
    @abstractmethod
    def listing(self) -> dict[str, Listed]:
        """Every record, under the name of its source."""
