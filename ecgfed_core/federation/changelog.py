"""The changes that some site has yet to apply, kept so that it can catch up."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ecgfed_core.errors import EcgfedError, RefusedMessageError
from ecgfed_core.federation.messages import Change, pack, unpack
from ecgfed_core.storage import write_file


@dataclass(frozen=True)
class ChangeLog:
    folder: Path

    def add(self, change: Change) -> None:
        write_file(self.folder / f"{change.round}.change", pack(change))

    def between(self, after: int, before: int) -> Iterator[Change]:
        for path in (self.folder / f"{number}.change" for number in range(after + 1, before)):
            try:
                yield unpack(path.read_bytes(), Change)
            except RefusedMessageError:
                raise EcgfedError(f"{path} is damaged. Restore it from a copy, or start anew.") from None

    def drop_through(self, number: int) -> None:
        for path in self.folder.glob("*.change"):
            if int(path.stem) <= number:
                path.unlink()
