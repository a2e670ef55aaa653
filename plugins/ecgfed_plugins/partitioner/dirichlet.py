from collections.abc import Sequence

import numpy as np
from pydantic import Field

from ecgfed_core.contracts import Integers, Partitioner
from ecgfed_plugins.partitioner.shares import deal_by_shares


class Dirichlet(Partitioner):
    """Each class is shared by a draw from a Dirichlet distribution; sites may lack classes."""

    name = "dirichlet"

    alpha: float = Field(0.5, gt=0, description="Smaller is more uneven.")

    def deal(self, counts: Integers, origins: Sequence[str], rng: np.random.Generator) -> Integers:
        return deal_by_shares(counts, rng.dirichlet([self.alpha] * self.sites, counts.shape[1]), rng)
