"""A list of aggregators as one, with each job done by the member that defines it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ecgfed_core.config.combinations import overrides
from ecgfed_core.contracts import Aggregator
from ecgfed_core.data.recording import Floats

if TYPE_CHECKING:
    from torch import Tensor

    from ecgfed_core.config import RunConfig

# Regularisers add up, so any number of members may have one.
JOBS = {
    "choose the sites": ("select", "how_many"),
    "weight the sites": ("weight", "site_weight"),
    "correct the drift": ("correction",),
    "combine the updates": ("combine",),
    "step the model": ("step",),
}


class Composed(Aggregator):
    name = "composed"

    parts: list[Aggregator]

    @property
    def title(self) -> str:
        return f"aggregator '{' + '.join(part.name for part in self.parts)}'"

    def table(self) -> Any:
        return [part.table() for part in self.parts]

    def members(self) -> list[Aggregator]:
        return self.parts

    def problems(self, config: RunConfig) -> Iterable[str]:
        for job in JOBS:
            if len(doers := self._doing(job)) > 1:
                yield f"{' and '.join(doer.name for doer in doers)} both {job}. Keep one of them."

    def select(self, sites: Sequence[str], rng: np.random.Generator) -> list[str]:
        return self._doer("choose the sites").select(sites, rng)

    def how_many(self, sites: int) -> int:
        return self._doer("choose the sites").how_many(sites)

    def site_weight(self, size: int, own_counts: Sequence[float], class_counts: Sequence[float]) -> float:
        return self._doer("weight the sites").site_weight(size, own_counts, class_counts)

    def regulariser(self, parameters: Sequence[Tensor]) -> Callable[[], None]:
        each = [part.regulariser(parameters) for part in self.parts]

        def regularise() -> None:
            for own in each:
                own()

        return regularise

    def correction(self, drift: Floats) -> Floats | None:
        return self._doer("correct the drift").correction(drift)

    def combine(self, updates: Sequence[Floats], weights: Sequence[float]) -> Floats:
        return self._doer("combine the updates").combine(updates, weights)

    def step(self, model: Floats, change: Floats, state: dict[str, Floats]) -> Floats:
        return self._doer("step the model").step(model, change, state)

    def _doing(self, job: str) -> list[Aggregator]:
        return [
            part
            for part in self.parts
            if any(overrides(part, Aggregator, method) for method in JOBS[job])
            or ("select" in JOBS[job] and part.fraction < 1)
        ]

    def _doer(self, job: str) -> Aggregator:
        return (self._doing(job) or self.parts)[0]
