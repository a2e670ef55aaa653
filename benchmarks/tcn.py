"""Training speed of the attention TCN beside the same network in plain PyTorch layers.

Run `python -m benchmarks.tcn`. Every contender has processes of its own, and they take turns. They all
get the allocator settings that the local runtime gives its workers.
"""

import argparse
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.plain_tcn import PlainTCN
from ecgfed_plugins.model.networks.tcn import AttentionTCN
from ecgfed_plugins.shared.workers import KEEP_FREED_MEMORY

LEADS, SAMPLES, CLASSES = 1, 300, 5
LEARNING_RATE = 0.001

Step = Callable[[Tensor, Tensor], None]


@dataclass(frozen=True)
class Contender:
    name: str
    make_step: Callable[[bool], Step] = field(compare=False)
    bf16: bool = False
    processes: int = 1
    threads: int = 1

    def __str__(self) -> str:
        precision = "bf16" if self.bf16 else "fp32"
        return f"{self.name}, {precision}, {self.processes} x {self.threads} threads"


def precision(bf16: bool) -> torch.autocast:
    return torch.autocast("cpu", dtype=torch.bfloat16, enabled=bf16)


def training_step(network: nn.Module, optimizer: torch.optim.Optimizer, bf16: bool) -> Step:
    def step(signal: Tensor, labels: Tensor) -> None:
        optimizer.zero_grad()
        with precision(bf16):
            loss = F.cross_entropy(network(signal), labels)
        loss.backward()
        optimizer.step()

    return step


def plain_step(bf16: bool) -> Step:
    network = PlainTCN(LEADS, CLASSES)
    return training_step(network, torch.optim.Adam(network.parameters(), LEARNING_RATE), bf16)


def ecgfed_step(bf16: bool) -> Step:
    network = AttentionTCN(LEADS, CLASSES)
    return training_step(network, torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True), bf16)


@cache
def _prepared_step(contender: Contender) -> Step:
    torch.set_num_threads(contender.threads)
    torch.manual_seed(0)
    return contender.make_step(contender.bf16)


def _run_turn(contender: Contender, batch: int, seconds: float) -> tuple[float, float]:
    """Beats a second over one turn, and the process's peak memory so far in MB."""
    step = _prepared_step(contender)
    signal, labels = torch.randn(batch, LEADS, SAMPLES), torch.randint(CLASSES, (batch,))
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not steps:
        step(signal, labels)
        steps += 1
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return steps * batch / elapsed, peak_bytes / 1e6


def race(contenders: Sequence[Contender], options: argparse.Namespace) -> None:
    """Print each contender's median speed, and its ratio to the first one's."""
    speeds: dict[Contender, list[float]] = {contender: [] for contender in contenders}
    peaks: dict[Contender, float] = {}
    os.environ.update(KEEP_FREED_MEMORY)
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {
            contender: [
                stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(contender.processes)
            ]
            for contender in contenders
        }
        for _ in range(1 + options.repeats):
            for contender, own in workers.items():
                turns = [
                    worker.submit(_run_turn, contender, options.batch, options.seconds) for worker in own
                ]
                rates, memory = zip(*(turn.result() for turn in turns), strict=True)
                speeds[contender].append(sum(rates))
                peaks[contender] = max(memory)

    warm = {contender: rates[1:] for contender, rates in speeds.items()}
    baseline = statistics.median(warm[contenders[0]])
    print(f"\n{'contender':<52}{'beats/s':>8}{'range':>12}{'ratio':>8}{'peak MB a process':>19}")
    for contender, timed in warm.items():
        median, spread = statistics.median(timed), f"{min(timed):.0f}-{max(timed):.0f}"
        print(
            f"{contender!s:<52}{median:>8.0f}{spread:>12}{median / baseline:>7.1f}x{peaks[contender]:>19.0f}"
        )


def option_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=5, help="timed turns, after one to warm up")
    parser.add_argument("--seconds", type=float, default=1.0, help="least length of a turn")
    return parser


def describe(options: argparse.Namespace) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"{next(names, platform.machine())} ({torch.backends.cpu.get_cpu_capability()}), "
        f"torch {torch.__version__}, batch {options.batch}, median of {options.repeats} turns"
    )


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2], help="core counts to compare on")
    options = parser.parse_args()
    print(describe(options))
    for cores in options.cores:
        plain = [Contender("plain", plain_step, bf16, processes=cores) for bf16 in (False, True)]
        threaded = [replace(peer, processes=1, threads=cores) for peer in plain if cores > 1]
        ours = [Contender("ecgfed", ecgfed_step, bf16, processes=cores) for bf16 in (False, True)]
        race([*plain, *threaded, *ours], options)


if __name__ == "__main__":
    main()
