from collections.abc import Sequence

import numpy as np

from ecgfed_core.contracts import Aggregator, Floats


class Median(Aggregator):
    """Each weight's median over the sites, whatever their sizes (Yin et al., 2018)."""

    name = "median"

    def combine(self, updates: Sequence[Floats], weights: Sequence[float]) -> Floats:
        median: Floats = np.median(np.stack(updates), axis=0)
        return median
