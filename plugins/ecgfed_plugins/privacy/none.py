from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ecgfed_core.contracts import Guard, Lesson, Plan, Privacy, Step


class NoPrivacy(Privacy):
    """Ordinary shuffled batches. Updates, losses and class counts leave a site without noise."""

    name = "none"

    def guard(self, plan: Plan, ledger: dict[str, Any]) -> Guard:
        return _Unguarded(plan)


@dataclass
class _Unguarded(Guard):
    plan: Plan
    releases_training_statistics = True

    def size(self) -> tuple[int, Literal["beat"]]:
        return len(self.plan.labels), "beat"

    def class_counts(self) -> list[float]:
        return [float(count) for count in np.bincount(self.plan.labels, minlength=self.plan.classes)]

    def gradients(self, lesson: Lesson) -> Iterator[Step]:
        examples, done = lesson.examples, 0
        # Batches of nearly equal size: a last one of a few beats would end each epoch on a wild step.
        batches = -(-len(examples) // self.plan.batch_size)
        for _ in range(self.plan.epochs):
            for index in examples.index(lesson.rng.permutation(len(examples))).tensor_split(batches):
                with lesson.autocast():
                    logits = lesson.network(*examples.inputs(index))
                loss = lesson.loss(logits, examples.labels[index]).mean()
                loss.backward()
                done += 1
                yield Step(done / (batches * self.plan.epochs), loss.item())
