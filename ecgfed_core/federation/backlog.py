"""What the server keeps and sends so that a site can catch up, at a cost that does not grow with its absence.

A site that is far behind gets a snapshot in place of the changes that led to it. A server that holds the
model makes one when it needs it. One that cannot read the model asks a site for one that only sites can open.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from ecgfed_core.federation.changelog import ChangeLog
from ecgfed_core.federation.messages import Change, Report, Snapshot
from ecgfed_core.federation.replica import Replica

# A site that missed one round needs two changes.
KEPT_CHANGES = 2


class Owed(NamedTuple):
    snapshot: Snapshot | None
    changes: list[Change]


class Backlog:
    """`latest` is the last round that is saved, and `applied` the last change that each site confirmed."""

    def __init__(self, log: ChangeLog, replica: Replica | None) -> None:
        self._log, self._replica = log, replica

    def owed(self, applied: Mapping[str, int], latest: int) -> dict[str, Owed]:
        self._follow(latest)
        read, snapshot, floor = cache(self._log.read), cache(self._snapshot), self._floor(latest)
        owed = {}
        for site, last in applied.items():
            start = snapshot() if last < floor else None
            rounds = range((start.round if start else last) + 1, latest + 1)
            owed[site] = Owed(start, [read(number) for number in rounds])
        return owed

    def donors(self, applied: Mapping[str, int], asked: Collection[str], latest: int) -> list[str]:
        """The sites to ask for a snapshot: one when it is due, and all once it is overdue."""
        needed = latest - max(min(applied.values()), self._log.snapshot_round())
        if self._replica or needed < KEPT_CHANGES:
            return []
        able = [site for site in asked if applied[site] >= latest - 1]
        return list(asked) if needed > KEPT_CHANGES else able[:1]

    def take_snapshot(self, reports: Iterable[Report], latest: int) -> None:
        handed = (report.snapshot for report in reports if report.snapshot)
        if not self._replica and (snapshot := next((own for own in handed if own.round == latest), None)):
            self._log.add_snapshot(snapshot)

    def prune(self, applied: Mapping[str, int], latest: int) -> None:
        self._follow(latest)
        slowest = min(applied.values())
        self._log.drop_through(max(slowest, self._floor(latest)))
        if slowest >= self._log.snapshot_round():
            self._log.drop_snapshots()

    def _floor(self, latest: int) -> int:
        """A site that has applied this change goes on by changes alone, and any other needs the snapshot."""
        return latest - KEPT_CHANGES if self._replica else self._log.snapshot_round() - 1

    def _snapshot(self) -> Snapshot:
        return self._replica.snapshot() if self._replica else self._log.read_snapshot()

    def _follow(self, latest: int) -> None:
        if self._replica:
            self._replica.catch_up(self._log.between(self._replica.round, latest + 1))
