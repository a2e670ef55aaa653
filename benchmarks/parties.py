"""A server and sites as real processes, started as their users start them."""

import csv
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.commands import ECGFED
from ecgfed_core.seeds import stream
from ecgfed_plugins.dataset.synthesis import synthesise_diagnosis

CLASSES, LEADS = ["Normal", "RBBB"], ["II", "V1"]
PATIENCE_SECONDS = 240


def heed_ctrl_c() -> None:
    """A shell ignores Ctrl-C in its background jobs, and their children would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def write_hospitals(folder: Path, sites: Sequence[str], patients: int) -> Path:
    """Simulated exports in SITE/CLASS/PATIENT/. Returns a manifest of them all, for a simulation."""
    rows = [("path", "patient", "label", "site")]
    for site in sites:
        for number in range(patients):
            patient, label = f"mrn-{site}-{number:04d}", number % len(CLASSES)
            recording = synthesise_diagnosis(stream(0, patient), label, 6.0)
            leads = recording.signal[[recording.leads.index(lead) for lead in LEADS]]
            path = Path(site, CLASSES[label], patient, "resting.csv")
            (folder / path).parent.mkdir(parents=True)
            table = np.vstack([np.arange(leads.shape[1]) / recording.rate, leads]).T
            header = ",".join(["time (s)", *(f"{lead} (mV)" for lead in LEADS)])
            np.savetxt(folder / path, table, "%.4f", ",", header=header, comments="")
            rows.append((str(path), patient, CLASSES[label], site))
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "manifest.csv"


def write_findings(folder: Path, sites: Sequence[str], without_sb: str = "") -> Path:
    """Manifests of `write_hospitals`' files with several labels, age and sex: SITE.csv, and one of all.

    Only RBBB is in the signals. The label SB and the fields follow from each patient's number.
    """
    header, rows = ("path", "patient", "labels", "site", "age", "sex"), []
    for site in sites:
        for number, path in enumerate(sorted(folder.glob(f"{site}/*/*/resting.csv"))):
            found = {"RBBB": path.parts[-3] == "RBBB", "SB": number % 3 == 0 and site != without_sb}
            labels, fields = ";".join(filter(found.get, found)), (30 + number, "FM"[number % 2])
            rows.append((path.relative_to(folder), path.parent.name, labels, site, *fields))
    for name in (*sites, "findings"):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *(row for row in rows if name in (row[3], "findings"))])
    return folder / "findings.csv"


@dataclass
class Party:
    """`prefix` is a command to run it under, such as one that enters a network namespace."""

    arguments: Sequence[object]
    log: Path
    prefix: Sequence[str] = ()
    process: subprocess.Popen = field(init=False)

    def start(self) -> Party:
        with self.log.open("w") as log:
            command = [*self.prefix, ECGFED, *map(str, self.arguments)]
            self.process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=heed_ctrl_c,
            )
        return self

    @property
    def output(self) -> str:
        return self.log.read_text()

    def wait_for(self, pattern: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            alive = self.process.poll() is None
            if re.search(pattern, self.output):
                return
            if not alive or time.monotonic() > deadline:
                raise AssertionError(f"{self.log.name} never showed {pattern!r}:\n{self.output}")
            time.sleep(0.01)

    def wait(self) -> int:
        return self.process.wait(PATIENCE_SECONDS)

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        self.process.send_signal(how)
        return self.wait()


@contextmanager
def parties(logs: Path) -> Iterator[Callable[..., Party]]:
    """Gives a function that starts a named `ecgfed` command. None outlives the block."""
    started: list[Party] = []

    def start(name: str, *arguments: object, prefix: Sequence[str] = ()) -> Party:
        started.append(Party(arguments, logs / f"{name}.log", prefix).start())
        return started[-1]

    try:
        yield start
    finally:
        for party in started:
            party.stop()
