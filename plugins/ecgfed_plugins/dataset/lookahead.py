"""Working on the next record while the caller writes out the last."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def map_ahead[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """One item at a time on one other thread, so no plugin runs beside itself, and two results are held."""
    with ThreadPoolExecutor(1) as thread:
        pending = None
        for item in items:
            done, pending = pending, thread.submit(work, item)
            if done:
                yield done.result()
        if pending:
            yield pending.result()
