from collections.abc import Callable, Sequence

import numpy as np

from ecgfed_core import hookimpl
from ecgfed_core.contracts import Integers, Partitioner


class Starter(Partitioner):
    """Deals patients from the longest record to the shortest, so that sites are of nearly equal size."""

    name = "starter"

    def deal(self, counts: Integers, origins: Sequence[str], rng: np.random.Generator) -> Integers:
        longest_first = np.lexsort((rng.random(len(counts)), -counts.sum(1)))
        return np.asarray(np.argsort(longest_first) % self.sites, np.int64)


@hookimpl
def register_partitioners(register: Callable[[type[Partitioner]], None]) -> None:
    register(Starter)
