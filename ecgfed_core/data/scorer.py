"""From what the sites said of one held-out set, exact or noised, to scores, curves and thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ecgfed_core.contracts.learning import Shape
from ecgfed_core.contracts.task import Estimator, HeldOut, NoisedSum, Statistics, Task
from ecgfed_core.data.groups import GROUPED, group_scores
from ecgfed_core.data.recording import Integers

# Statistics with this key hold a `NoisedSum` under it, and nothing else.
NOISED = "noised sum"


@dataclass(frozen=True)
class Scorer:
    """Each method takes a list with one entry for each site. A misshapen one raises `ValueError`."""

    task: Task
    shape: Shape
    part: HeldOut

    def scores(self, statistics: Sequence[Statistics]) -> dict[str, Any]:
        if noised := self._noised(statistics):
            return noised[0].scores(NoisedSum.pooled(noised[1]))
        groups = group_scores(self.task, statistics, self.shape)
        return self.task.scores(self._added(statistics), self.shape) | groups

    def curves(self, statistics: Sequence[Statistics]) -> Integers | None:
        if noised := self._noised(statistics):
            return noised[0].curves(NoisedSum.pooled(noised[1]))
        return self.task.curves(self._added(statistics))

    def tune(self, statistics: Sequence[Statistics]) -> list[float] | None:
        if noised := self._noised(statistics):
            return noised[0].tune(noised[1])
        return self.task.tune(statistics, self.shape)

    def _added(self, statistics: Sequence[Statistics]) -> Statistics:
        wholes = [{key: value for key, value in own.items() if key != GROUPED} for own in statistics]
        return self.task.add(wholes, self.shape)

    def _noised(self, statistics: Sequence[Statistics]) -> tuple[Estimator, list[NoisedSum]] | None:
        if not (sums := [NoisedSum.model_validate(own[NOISED]) for own in statistics if NOISED in own]):
            return None
        estimator = self.task.estimator(self.shape, self.part)
        if not estimator or any(len(own.total) != estimator.length for own in sums):
            raise ValueError("the noised sum is of another task")
        return estimator, sums
