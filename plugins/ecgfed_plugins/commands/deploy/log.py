"""A party's log: dated lines on stderr and in its kit."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from ecgfed_core import EcgfedError, Observer

LOG = "log.txt"


@contextmanager
def logging_to(kit: Path) -> Iterator[Log]:
    log = Log(kit)
    try:
        yield log
    except EcgfedError as error:
        log.record(f"Error: {error}")
        raise


class Log(Observer):
    def __init__(self, kit: Path) -> None:
        self._path = kit / LOG
        self._path.touch(0o600)

    def note(self, text: str) -> None:
        line = self.record(text)
        print(line, file=sys.stderr, flush=True)

    def record(self, text: str) -> str:
        """Write to the file alone. A peer's words can neither start a line nor steer a terminal."""
        printable = "".join(filter(str.isprintable, " ".join(text.split())))
        line = f"{datetime.now():%Y-%m-%d %H:%M:%S} {printable}"
        with self._path.open("a", encoding="utf-8") as file:
            print(line, file=file)
        return line

    def round_started(self, number: int, rounds: int, sizes: Mapping[str, int], latest: str | None) -> None:
        step = f"Round {number} of {rounds}" if number <= rounds else "Testing"
        self.note(step + (f"; last validation {latest}." if latest else "."))
