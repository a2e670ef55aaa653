from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import Field

from ecgfed_core import RunConfig, counted
from ecgfed_core.contracts import Aggregator, Floats


class TrimmedMean(Aggregator):
    """Each weight's unweighted mean over the sites, less the highest and lowest (Yin et al., 2018)."""

    name = "trimmed_mean"

    beta: float = Field(0.2, ge=0, lt=0.5, description="Share of the sites cut at each end, rounded down.")

    def notes(self, config: RunConfig) -> Iterable[str]:
        sites = config.partitioner.site_count()
        if sites and self.beta and not self._cut(drawn := self.how_many(sites)):
            yield (
                f"aggregator.beta {self.beta:g} trims none of a round's {counted(drawn, 'site')}, "
                "so this is a plain mean. Raise it, or add sites."
            )

    def combine(self, updates: Sequence[Floats], weights: Sequence[float]) -> Floats:
        cut = self._cut(len(updates))
        mean: Floats = np.sort(np.stack(updates), axis=0)[cut : len(updates) - cut].mean(axis=0)
        return mean

    def _cut(self, sites: int) -> int:
        return int(self.beta * sites)
