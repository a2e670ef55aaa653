from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ecgfed_core.contracts import Guard, LocalTraining, Plan, Privacy, Step


class NoPrivacy(Privacy):
    """Ordinary shuffled batches. Updates, losses and class counts leave a site without noise."""

    name = "none"

    def guard(self, plan: Plan, state: dict[str, Any]) -> Guard:
        return _Unguarded(plan)


@dataclass
class _Unguarded(Guard):
    plan: Plan
    releases_training_statistics = True

    def size(self) -> tuple[int, str]:
        return len(self.plan.labels), self.plan.example

    def class_counts(self) -> list[float]:
        return [float(count) for count in self.plan.counts.sum(0)]

    def gradients(self, training: LocalTraining) -> Iterator[Step]:
        from ecgfed_core import ordinary_gradients

        return ordinary_gradients(training, self.plan)
