"""Folders of the cache: one writer at a time, and nothing left behind by one that was killed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

LOCK, PARTIAL = ".lock", ".*.partial"
# Earlier versions of ecgfed write without a lock, so only the age of their files tells that they are dead.
ABANDONED_SECONDS = 3600


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Hold a folder of the cache, once any other writer has finished or died."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    lock = FileLock(folder / LOCK, mode=0o600)
    lock.acquire()
    try:
        _delete_partials(folder)
        yield
    finally:
        lock.release()


def clear_abandoned(home: Path) -> None:
    """Delete the half-written files of dead processes, whichever data they were of."""
    for folder in {partial.parent for partial in home.glob(f"*/{PARTIAL}")}:
        # A live writer holds the lock, or has just renamed its file; or the cache is read-only.
        with suppress(Timeout, OSError):
            if (folder / LOCK).exists():
                with FileLock(folder / LOCK, timeout=0, mode=0o600):
                    _delete_partials(folder)
            elif all(time.time() - file.stat().st_mtime > ABANDONED_SECONDS for file in folder.iterdir()):
                _delete_partials(folder)


def _delete_partials(folder: Path) -> None:
    for partial in folder.glob(PARTIAL):
        partial.unlink(missing_ok=True)
