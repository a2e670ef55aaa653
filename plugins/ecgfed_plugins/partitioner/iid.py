from collections.abc import Sequence

import numpy as np

from ecgfed_core.contracts import Integers, Partitioner


class Iid(Partitioner):
    """Equal numbers of patients, or of beats, dealt at random."""

    name = "iid"

    def deal(self, counts: Integers, origins: Sequence[str], rng: np.random.Generator) -> Integers:
        return rng.permutation(len(counts)) % self.sites
