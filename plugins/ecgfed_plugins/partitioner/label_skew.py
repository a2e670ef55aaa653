from collections.abc import Sequence

import numpy as np
from pydantic import Field

from ecgfed_core.contracts import Integers, Partitioner
from ecgfed_plugins.partitioner.shares import deal_by_shares


class LabelSkew(Partitioner):
    """Each site draws a random amount of each class, so that sizes and class mixes differ."""

    name = "label_skew"

    spread: float = Field(5.0, ge=1, description="The most that one site's draw can be of another's.")

    def deal(self, counts: Integers, origins: Sequence[str], rng: np.random.Generator) -> Integers:
        draws = rng.uniform(1, self.spread, (counts.shape[1], self.sites))
        return deal_by_shares(counts, draws / draws.sum(1, keepdims=True), rng)
