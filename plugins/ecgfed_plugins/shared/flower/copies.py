"""Which process speaks for a site, when a copy of its kit is running too."""

import hmac
import secrets
import socket
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from ecgfed_plugins.shared.keys.kit import NODE_KEY, Kit

PROCESS_HEADER = "ecgfed-process"
# One call may have been on its way when its process was killed.
CALLS_THAT_PROVE_LIFE = 2
# Cloned machines share their name and their files, but not this.
_BOOT = Path("/proc/sys/kernel/random/boot_id")


def process_name(kit: Kit) -> str:
    """PLACE.RANDOM. The place stands for this folder on this machine, and is keyed so as to tell neither."""
    folder, boot = kit.folder.resolve(), _BOOT.read_text() if _BOOT.exists() else ""
    where = repr((socket.gethostname(), boot, str(folder), folder.stat().st_dev, folder.stat().st_ino))
    place = hmac.digest((kit.keys / NODE_KEY).read_bytes(), where.encode(), "sha256")
    return f"{place.hex()[:16]}.{secrets.token_hex(8)}"


class Verdict(Enum):
    ADMITTED = auto()
    UNDECIDED = auto()
    SECOND_COPY = auto()


@dataclass
class Speaker:
    """The one process whose calls count as a site's."""

    process: str | None = None
    address: str = ""
    _calls: int = 0
    _replaced: set[str] = field(default_factory=set)
    # For each process that waits, how many calls the speaker had made when it came.
    _waiting: dict[str, int] = field(default_factory=dict)

    def made_call(self, process: str) -> bool:
        self._calls += process == self.process
        return process == self.process

    def consider(self, process: str, address: str, online: bool) -> Verdict:
        """A process from elsewhere waits until the speaker either shows that it lives or counts as gone."""
        if online and self.process not in (None, process) and not self._is_restart(process):
            if self._calls - self._waiting.setdefault(process, self._calls) < CALLS_THAT_PROVE_LIFE:
                return Verdict.UNDECIDED
            del self._waiting[process]
            return Verdict.SECOND_COPY
        if self.process is not None and self.process != process:
            self._replaced.add(self.process)
            self._waiting.clear()
        self.process, self.address = process, address
        return Verdict.ADMITTED

    def _is_restart(self, process: str) -> bool:
        """A kit's lock lets in one process, so a new one in the same place means that the old is dead."""
        same_place = process.partition(".")[0] == str(self.process).partition(".")[0]
        return same_place and process not in self._replaced
