"""A Flower grid over the SuperLink, which decides how long an exchange waits and for whom."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from flwr.app import Message

from ecgfed_core import BareGrid, EcgfedError, counted, failure_of
from ecgfed_plugins.shared.flower.superlink import TICK, SuperLink

DIALLING_SECONDS = 5.0


@dataclass(frozen=True)
class Patience:
    """An exchange lasts until `needed` sites have answered, and up to the timeout for those it awaits.

    A site's timeout starts again whenever more of its request or reply crosses, so size does not matter.
    """

    needed: int
    awaits_offline: bool = False
    awaits_slow: bool = True
    # Whether one site's error ends the run.
    unanimous: bool = False
    # How long one that is offline is awaited, where that is less than the timeout.
    offline_seconds: float = float("inf")


class NetworkGrid(BareGrid):
    def __init__(self, link: SuperLink, patience: Callable[[Message], Patience], note: Callable[[str], None]):
        super().__init__(link.run)
        self._link, self._patience, self._note = link, patience, note
        self._names = {node: site for site, node in link.nodes.items()}
        self._online: set[int] = set()
        self._opened = time.monotonic()
        # The nodes that did not reply in the last exchange.
        self.silent: list[int] = []

    def get_node_ids(self) -> set[int]:
        online = self._link.online()
        for node in sorted(online ^ self._online, key=self._names.__getitem__):
            self._note(f"{self._names[node]} has {'joined' if node in online else 'left'}.")
        self._online = online
        return online

    def expected(self) -> set[int]:
        """The nodes that are online or, while sites are still finding a new server, all."""
        online = self.get_node_ids()
        return set(self._names) if time.monotonic() - self._opened < DIALLING_SECONDS else online

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        asked = {message.metadata.dst_node_id: message for message in messages}
        if not asked:
            return []
        patience = self._patience(next(iter(asked.values())))
        try:
            for node, message in asked.items():
                self._link.post(node, message)
            return self._wait(list(asked), patience, timeout or float("inf"))
        finally:
            for node in asked:
                self._link.post(node, None)

    def _wait(self, nodes: list[int], patience: Patience, timeout: float) -> list[Message]:
        started, needed, told = time.monotonic(), min(patience.needed, len(nodes)), False
        while True:
            online = self.expected()
            replies = {node: reply for node in nodes if (reply := self._link.boxes[node].reply)}
            failed = {node: reply for node, reply in replies.items() if reply.has_error()}
            pending = self.silent = [node for node in nodes if node not in replies]
            doomed = bool(patience.unanimous and failed) or len(nodes) - len(failed) < needed
            may_come = patience.awaits_offline and time.monotonic() - started < patience.offline_seconds
            awaited = any(
                (node in online or (may_come and not doomed))
                and time.monotonic() - max(started, self._link.boxes[node].moved_at) < timeout
                and (patience.awaits_slow or self._link.boxes[node].task_seconds() <= timeout)
                for node in pending
            )
            if not awaited:
                if doomed:
                    raise self._stop(failed)
                if (answered := len(replies) - len(failed)) >= needed:
                    return list(replies.values())
                if not told and time.monotonic() - started > min(timeout, DIALLING_SECONDS):
                    told, names = True, ", ".join(sorted(self._names[node] for node in pending))
                    self._note(
                        f"{counted(answered, 'site')} answered, and {needed} must. Waiting for {names}."
                    )
            time.sleep(TICK)

    def _stop(self, failed: Mapping[int, Message]) -> EcgfedError:
        reasons = sorted(f"  {self._names[node]}: {failure_of(reply)}." for node, reply in failed.items())
        return EcgfedError("\n".join(["The run cannot go on without these sites:", *reasons]))
