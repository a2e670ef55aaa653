"""Damage valid inputs at random, and check that each reader accepts them or gives a clear error.

python -m benchmarks.fuzz [--seconds N | --cases N] [--seed S] [TARGET...]

Any other exception, a hang, or memory past the cap is a fault. Linux only, for the cap.
"""

import argparse
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from random import Random

from benchmarks.fuzz_targets import TARGETS, Target
from ecgfed_core import EcgfedError

# Address space on top of what the loaded libraries have reserved.
MEMORY_CAP = 512 << 20
SHRINK_SECONDS = 2
ACCEPTED, REFUSED = "accepted", "refused"


class Interrupted(BaseException):
    """No `except Exception` in a reader can turn this into a clear error."""


def outcome(target: Target, case: bytes, patience: float) -> str:
    """ACCEPTED, REFUSED, or a fault, named by its kind and its place so that repeats are told apart."""
    try:
        signal.setitimer(signal.ITIMER_REAL, patience)
        try:
            target.read(case)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except Interrupted as error:
        return str(error)
    except Exception as error:
        # A reader may word a failed allocation as a clear error, but it has still passed the cap.
        if isinstance(error, MemoryError) or isinstance(error.__context__, MemoryError):
            return "memory past the cap"
        if isinstance(error, EcgfedError) or (isinstance(error, OSError) and error.filename):
            return REFUSED
        frames = traceback.extract_tb(error.__traceback__)
        last = ([frame for frame in frames if "/ecgfed_" in frame.filename] or frames)[-1]
        return f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
    return ACCEPTED


def shrink(target: Target, case: bytes, fault: str, patience: float) -> bytes:
    """Drop lines and then bytes, in ever shorter stretches, while the fault stays."""
    deadline = time.monotonic() + SHRINK_SECONDS
    for by_line in (True, False):
        parts = case.splitlines(keepends=True) if by_line else [bytes([byte]) for byte in case]
        size = len(parts)
        while size := size // 2:
            start = 0
            while start < len(parts) and time.monotonic() < deadline:
                fewer = parts[:start] + parts[start + size :]
                if outcome(target, b"".join(fewer), patience) == fault:
                    parts = fewer
                else:
                    start += size
        case = b"".join(parts)
    return case


def fuzz(name: str, target: Target, options: argparse.Namespace) -> int:
    """The number of distinct faults."""
    started, tried, accepted, faults = time.monotonic(), 0, 0, dict[str, bytes]()
    while tried < options.cases if options.cases else time.monotonic() - started < options.seconds:
        case = target.make(Random(f"{options.seed} {name} {tried}"))
        result = outcome(target, case, options.patience)
        tried, accepted = tried + 1, accepted + (result == ACCEPTED)
        if result not in (ACCEPTED, REFUSED):
            faults[result] = min(faults.get(result, case), case, key=len)
    took = time.monotonic() - started
    print(f"{name}: {tried} cases in {took:.1f} s, {accepted / tried:.0%} accepted, {len(faults)} faults")
    for fault, case in faults.items():
        least = shrink(target, case, fault, options.patience)
        cut = f" ... {least[-100:]!r}, {len(least):,} bytes" if len(least) > 400 else ""
        print(f"  {fault}: {least[:400]!r}{cut}", flush=True)
    return len(faults)


def _hang(*_: object) -> None:
    raise Interrupted("a hang")


def _stay_offline(event: str, _: object) -> None:
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise Interrupted("use of the network")


def _cap_memory() -> None:
    reserved = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (reserved + MEMORY_CAP, resource.getrlimit(resource.RLIMIT_AS)[1]))


def main(arguments: Sequence[str], targets: Mapping[str, type[Target]] = TARGETS) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(targets)}; else all")
    parser.add_argument("--seconds", type=float, default=10, help="for each target")
    parser.add_argument("--cases", type=int, help="for each target, however long they take")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=5, help="seconds after which a case is a hang")
    options = parser.parse_args(arguments)
    if unknown := set(options.targets) - targets.keys():
        parser.error(f"there is no target '{unknown.pop()}'. Choose from: {', '.join(targets)}.")
    signal.signal(signal.SIGALRM, _hang)
    warnings.simplefilter("ignore", UserWarning)  # wfdb notes on every odd date.
    sys.addaudithook(_stay_offline)
    faults = 0
    with tempfile.TemporaryDirectory() as scratch:
        # So that "~" and ".." in a case stay inside the scratch folder.
        os.environ.update(HOME=scratch, ECGFED_DATA=scratch, ECGFED_CACHE=f"{scratch}/cache")
        for name in options.targets or targets:
            (folder := Path(scratch, name)).mkdir(exist_ok=True)
            with chdir(folder):
                target = targets[name]()
                _cap_memory()
                faults += fuzz(name, target, options)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
