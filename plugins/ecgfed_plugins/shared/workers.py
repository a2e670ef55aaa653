"""Processes that answer for any site. A site's state is on disk, so which one answers does not matter."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import loky
from loky.backend import get_context

from ecgfed_core import Cohort, EcgfedError, Holding, Observer, RunConfig, import_file

if TYPE_CHECKING:
    from flwr.clientapp import ClientApp

# Each worker holds its own PyTorch, and on a GPU its own context.
MOST_BY_DEFAULT = 8
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# loky would take a worker that grows by 300 MB for a leak, and restart it.
MAY_GROW = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
# glibc would hand each step's activations back to the kernel and fault them in again: a fifth of the time.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**30)}
# Sites differ in their batch sizes, and oneDNN would compile each one's kernels again in every round.
KEEP_KERNELS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "8192", "LRU_CACHE_CAPACITY": "8192"}


@dataclass(frozen=True)
class SiteSpec:
    """The arguments of a `Site`, with the cohort as a folder that each process opens for itself."""

    name: str
    config: RunConfig
    run_id: str
    folder: Path
    keys: Path
    cohort: Path
    holding: Holding
    sites: int = 1


Submit = Callable[[SiteSpec, bytes], "Future[bytes]"]


def count_workers(asked: int | None, config: RunConfig) -> int:
    """The number of processes to start; 0 if the user asked for one, which is then this one."""
    if asked == 1:
        return 0
    cores: int = loky.cpu_count()
    return min(
        asked or min(max(1, cores // config.train.threads), MOST_BY_DEFAULT),
        config.partitioner.site_count() or MOST_BY_DEFAULT,
    )


def in_this_process(observer: Observer) -> Submit:
    return partial(_at_once, _Host(observer.site_progress).answer)


@contextmanager
def start_workers(count: int, config: RunConfig, observer: Observer) -> Iterator[Submit]:
    """A function that hands a serialised message to a site, and promises the serialised reply."""
    with start_pool(count, config, observer) as submit:
        yield partial(submit, _answer_in_worker) if count else in_this_process(observer)


@contextmanager
def start_pool(count: int, config: RunConfig, observer: Observer) -> Iterator[Callable[..., Future[Any]]]:
    """An executor's `submit`."""
    if count == 0:
        yield _at_once
        return
    progress = get_context("loky").SimpleQueue()
    threading.Thread(target=_relay, args=(progress, observer), daemon=True).start()
    pool = loky.ProcessPoolExecutor(
        count,
        initializer=_enter,
        initargs=(os.getpid(), progress, config.plugin_files or []),
        env=ONE_THREAD | KEEP_FREED_MEMORY | KEEP_KERNELS | MAY_GROW,
    )
    try:
        pool.submit(os.getpid)  # Starts the workers, which then load PyTorch while the data is prepared.
        yield pool.submit
    except loky.BrokenProcessPool:
        raise EcgfedError(
            "A worker process died, most often for lack of memory. "
            "Repeat the command with --resume --set runtime.workers=1."
        ) from None
    finally:
        progress.put(None)
        pool.shutdown(kill_workers=True)


class _Host:
    """The sites that one process has answered for."""

    def __init__(self, on_progress: Callable[[str, float], None]) -> None:
        self._on_progress = on_progress
        self._open = cache(Cohort.open)
        self._apps: dict[tuple[str, Path], ClientApp] = {}

    def answer(self, spec: SiteSpec, serialised: bytes) -> bytes:
        from ecgfed_core import Site, client_app, empty_context
        from ecgfed_plugins.shared.flower.serialisation import deserialise, serialise

        if (key := (spec.name, spec.cohort)) not in self._apps:
            parts: dict[str, Any] = vars(spec) | {"cohort": self._open(spec.cohort)}
            self._apps[key] = client_app(Site(**parts, on_progress=partial(self._on_progress, spec.name)))
        message = deserialise(serialised)
        reply = self._apps[key](message, empty_context(message.metadata.run_id, message.metadata.dst_node_id))
        return serialise(reply, f"{message.metadata.message_id}-reply")


def _at_once(work: Callable[..., Any], *arguments: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(work(*arguments))
    return future


def _relay(progress: Any, observer: Observer) -> None:
    for site, fraction in iter(progress.get, None):
        observer.site_progress(site, fraction)


_worker_host: _Host


def _enter(parent: int, progress: Any, plugin_files: list[str]) -> None:
    global _worker_host
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    _worker_host = _Host(lambda site, fraction: progress.put((site, fraction)))
    for file in plugin_files:
        import_file(Path(file))

    import torch._dynamo  # noqa: F401 - the first optimiser would, once the data is ready.

    from ecgfed_core import client_app  # noqa: F401


def _leave_with(parent: int) -> None:
    """After a `kill -9` of the run, no worker may go on writing to its folder."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _answer_in_worker(spec: SiteSpec, serialised: bytes) -> bytes:
    return _worker_host.answer(spec, serialised)
