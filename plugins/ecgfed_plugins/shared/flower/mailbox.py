"""What the server holds for one site: its open request, what has come of its reply, and how long it takes."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from flwr.app import Message

from ecgfed_plugins.shared.flower.transfer import LARGEST_PIECE


@dataclass
class Upload:
    """A reply on its way. `root` is the piece that names the others."""

    answers: str
    root: str
    pieces: dict[str, bytearray]


@dataclass
class Mailbox:
    """A site's one open request. It is offered each time the site asks for work, until it is answered."""

    request: Message | None = None
    reply: Message | None = None
    # The request that the site is fetching or working on, without its content.
    offered: Message | None = None
    incoming: Upload | None = None
    # When a byte of a request or reply last crossed for the first time.
    moved_at: float = float("-inf")
    busy_since: float | None = None
    last_task_seconds: float = 0.0
    _longest_pause: float = 0.0
    _reached: dict[str, int] = field(default_factory=dict)

    def task_seconds(self) -> float:
        """How long the site's last task took or, if longer, its present one has. Transfers do not count."""
        return max(self.last_task_seconds, self._pause())

    def start_task(self, pieces: Iterable[str]) -> None:
        self._reached = {key: self._reached.get(key, 0) for key in pieces}
        self.busy_since, self._longest_pause = time.monotonic(), 0.0

    def end_task(self) -> None:
        if self.busy_since is not None:
            self.last_task_seconds, self.busy_since = self._pause(), None

    def sent(self, piece: str, end: int) -> None:
        """Only new bytes count, or a site that crashes on its request would hold a round for ever."""
        if end > self._reached.get(piece, end):
            self._reached[piece] = end
            self._moved()

    def receive(self, piece: str, start: int, content: bytes) -> bool:
        """Whether the slice fits. It may come twice, if the answer to it was lost."""
        held = self.incoming.pieces.get(piece) if self.incoming else None
        if held is None or start > len(held) or start + len(content) > LARGEST_PIECE:
            return False
        if start + len(content) > len(held):
            self._moved()
        held[start : start + len(content)] = content
        return True

    def _moved(self) -> None:
        self._longest_pause, self.moved_at = self._pause(), time.monotonic()
        if self.busy_since is not None:
            self.busy_since = self.moved_at

    def _pause(self) -> float:
        since = self.busy_since
        return 0.0 if since is None else max(self._longest_pause, time.monotonic() - since)
