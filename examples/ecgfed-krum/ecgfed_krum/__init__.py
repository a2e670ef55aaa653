from collections.abc import Callable, Iterable, Sequence

import numpy as np
from pydantic import Field

from ecgfed_core import RunConfig, hookimpl
from ecgfed_core.contracts import Aggregator, Floats


class Krum(Aggregator):
    """Multi-Krum: averages the updates that lie closest to their neighbours (Blanchard et al., 2017)."""

    name = "krum"

    faulty: int = Field(1, ge=0, description="How many sites may send anything at all.")

    def problems(self, config: RunConfig) -> Iterable[str]:
        sites = config.partitioner.site_count()
        if sites and self.how_many(sites) < (needed := 2 * self.faulty + 3):
            yield f"it needs {needed} sites in a round. Add sites, or lower aggregator.faulty."

    def combine(self, updates: Sequence[Floats], weights: Sequence[float]) -> Floats:
        stacked = np.array(updates, np.float64)
        products = stacked @ stacked.T
        distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
        neighbours = max(1, len(updates) - self.faulty - 2)
        scores = np.sort(distances)[:, 1 : 1 + neighbours].sum(1)
        kept = np.argsort(scores)[: max(1, len(updates) - self.faulty)]
        return super().combine([updates[site] for site in kept], [weights[site] for site in kept])


@hookimpl
def register_aggregators(register: Callable[[type[Aggregator]], None]) -> None:
    register(Krum)
