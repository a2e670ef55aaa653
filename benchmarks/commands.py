"""Whole commands as a user runs them, on a cold cache: time, and peak memory over all their processes.

python -m benchmarks.commands                  # the standard list
python -m benchmarks.commands run mitdb --set seed=1
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ECGFED = str(Path(sys.executable).with_name("ecgfed"))
COMMANDS = [
    "--help",
    "run mitdb --set model.widht=8",
    "run quickstart",
    "run mitdb --set seed=0",
    "run mitdb --set seed=1",
    "run mitdb --set seed=2",
    "run challenge",
    "run challenge-age",
    "run paper-tcn --set rounds=2 --set train.epochs=1",
]


def resident_megabytes(root: psutil.Process) -> float:
    """An upper bound: pages that processes share are counted once for each."""
    with suppress(psutil.Error):
        return sum(process.memory_info().rss for process in [root, *root.children(recursive=True)]) / 1e6
    return 0.0


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    code: int
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB" + (f", exit {self.code}" if self.code else "")


def timed(command: Sequence[str], environment: Mapping[str, str]) -> Timing:
    with tempfile.TemporaryFile("w+") as output:
        peak, start = 0.0, time.perf_counter()
        process = psutil.Popen(command, env={**os.environ, **environment}, stdout=output, stderr=output)
        while process.poll() is None:
            peak = max(peak, resident_megabytes(process))
            time.sleep(min(0.2, (time.perf_counter() - start) / 50))
        seconds = time.perf_counter() - start
        output.seek(0)
        return Timing(seconds, peak, process.returncode, output.read())


def measure(arguments: list[str]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "run"
        command = [ECGFED, *arguments, *(["--out", str(out)] if arguments[0] == "run" else [])]
        line = str(timed(command, {"ECGFED_CACHE": scratch}))
        if (out / "metrics.json").exists():
            metrics = json.loads((out / "metrics.json").read_text())
            scores = {key: metrics["test"][key] for key in metrics["task"]["score_titles"]}
            line += "".join(f", {key} {value:.4f}" for key, value in scores.items() if value is not None)
    return line


if __name__ == "__main__":
    for arguments in [sys.argv[1:]] if sys.argv[1:] else map(str.split, COMMANDS):
        print(f"ecgfed {' '.join(arguments)}: {measure(arguments)}", flush=True)
