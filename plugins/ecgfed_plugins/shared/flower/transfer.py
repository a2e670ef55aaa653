"""Flower's pieces in slices that suit the link, so that no call lasts long and a broken one loses little.

Every time limit on a call (httpx's, a signature's age, a heartbeat queued behind it) is then a limit on
idleness, whatever the size of the message. A call names its slice as PIECE:START, or PIECE:START:LENGTH.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SLICE_SECONDS = 2.0
SMALLEST_SLICE, LARGEST_SLICE, FASTEST_GROWTH = 2**12, 2**20, 4
# Flower cuts arrays into pieces of 5 MiB, and gives each a header.
LARGEST_PIECE = 6 * 2**20


def parse_slice(name: str) -> tuple[str, int, int]:
    """The piece, start and length. A bare piece is all of it, as Flower's own calls mean it."""
    piece, *numbers = name.split(":")
    if len(numbers) > 2 or not all(number.isdecimal() and len(number) < 10 for number in numbers):
        raise ValueError("not a slice")
    start, length = [*map(int, numbers), *(0, LARGEST_PIECE)[len(numbers) :]]
    return piece, start, length


class Pace:
    """The size of slice that one direction of a link carries in about `SLICE_SECONDS`."""

    def __init__(self) -> None:
        self.size = SMALLEST_SLICE

    @contextmanager
    def timing(self, moved: Callable[[], int]) -> Iterator[int]:
        """Gives the size to use, and learns from how far `moved` has grown by the end of the block."""
        size, before, started = self.size, moved(), time.monotonic()
        self.size = SMALLEST_SLICE  # Stays so if the call fails.
        yield size
        seconds, carried = max(time.monotonic() - started, 1e-6), moved() - before
        # A piece's short last slice, if it was quick, measured the latency and not the rate.
        if carried == size or seconds > SLICE_SECONDS:
            size = min(FASTEST_GROWTH * size, int(carried * SLICE_SECONDS / seconds))
        self.size = min(max(size, SMALLEST_SLICE), LARGEST_SLICE)


class Transfer:
    """How far a site has got with a request and its reply. It outlasts a connection."""

    def __init__(self) -> None:
        self._down, self._up = Pace(), Pace()
        self._request = ""
        self._arrived: dict[str, bytearray] = {}
        self._sent: dict[str, int] = {}

    def begin(self, request: str) -> None:
        """What has crossed is kept only if the request is the same as before."""
        if request != self._request:
            self._request, self._arrived, self._sent = request, {}, {}

    def download(self, keys: list[str], pull: Callable[[str], bytes]) -> dict[str, bytes]:
        for key in keys:
            piece, whole = self._arrived.setdefault(key, bytearray()), False
            while not whole:
                with self._down.timing(piece.__len__) as size:
                    piece += (content := pull(f"{key}:{len(piece)}:{size}"))
                whole = len(content) < size
        return {key: bytes(self._arrived.pop(key)) for key in list(self._arrived)}

    def upload(self, key: str, piece: bytes, push: Callable[[str, bytes], bool]) -> None:
        """`push` says whether the server could add the slice to what it holds."""
        while (start := self._sent.setdefault(key, 0)) < len(piece):
            with self._up.timing(lambda: self._sent[key]) as size:
                if not push(f"{key}:{start}", piece[start : start + size]):
                    self._sent = {}
                    raise LookupError("the server has lost the start of the reply")
                self._sent[key] = min(start + size, len(piece))

    def uploaded(self) -> None:
        """If the request comes yet again, the server lacks something, and gets it all anew."""
        self._sent = {}
