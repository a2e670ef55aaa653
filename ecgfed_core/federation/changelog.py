"""On disk: the changes that some site has yet to apply, and a snapshot that replaces older ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ecgfed_core.contracts import Options
from ecgfed_core.errors import EcgfedError, RefusedMessageError
from ecgfed_core.federation.messages import Change, Snapshot, pack, unpack
from ecgfed_core.storage import write_file


@dataclass(frozen=True)
class ChangeLog:
    folder: Path

    def add(self, change: Change) -> None:
        write_file(self.folder / f"{change.round}.change", pack(change))

    def read(self, number: int) -> Change:
        return _read(self.folder / f"{number}.change", Change)

    def between(self, after: int, before: int) -> Iterator[Change]:
        return map(self.read, range(after + 1, before))

    def drop_through(self, number: int) -> None:
        for path in self.folder.glob("*.change"):
            if int(path.stem) <= number:
                path.unlink()

    def add_snapshot(self, snapshot: Snapshot) -> None:
        write_file(self.folder / f"{snapshot.round}.snapshot", pack(snapshot))
        self.drop_snapshots(but=snapshot.round)

    def snapshot_round(self) -> int:
        """-1 if there is none."""
        return max((int(path.stem) for path in self.folder.glob("*.snapshot")), default=-1)

    def read_snapshot(self) -> Snapshot:
        return _read(self.folder / f"{self.snapshot_round()}.snapshot", Snapshot)

    def drop_snapshots(self, but: int | None = None) -> None:
        for path in self.folder.glob("*.snapshot"):
            if int(path.stem) != but:
                path.unlink()


def _read[Content: Options](path: Path, kind: type[Content]) -> Content:
    try:
        return unpack(path.read_bytes(), kind)
    except RefusedMessageError, FileNotFoundError:
        raise EcgfedError(f"{path} is damaged or missing. Restore it from a copy, or start anew.") from None
