from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecgfed_core import hookimpl
from ecgfed_core.contracts import Guard, LocalTraining, Plan, Privacy, Step


class Starter(Privacy):
    """Draws every patient equally often. It adds no noise, and is not differentially private."""

    name = "starter"

    def guard(self, plan: Plan, state: dict[str, Any]) -> Guard:
        return EvenPatients(plan)


@dataclass
class EvenPatients(Guard):
    """To give a guarantee, also define `spent` and `exhausted` here, and `promise` on the plugin."""

    plan: Plan
    releases_training_statistics = True

    def size(self) -> tuple[int, str]:
        return len(self.plan.labels), self.plan.example

    def class_counts(self) -> list[float]:
        return [float(count) for count in self.plan.counts.sum(0)]

    def gradients(self, training: LocalTraining) -> Iterator[Step]:
        plan, examples = self.plan, training.examples
        _, patient, beats = np.unique(plan.patients, return_inverse=True, return_counts=True)
        steps = max(1, plan.epochs * len(examples) // plan.batch_size)
        batches = training.rng.choice(
            len(examples), (steps, plan.batch_size), p=1 / beats[patient] / len(beats)
        )
        for done, index in enumerate(examples.index(batches), 1):
            with training.autocast():
                logits = training.network(*examples.inputs(index))
            loss = training.loss(logits, examples.labels[index]).mean()
            loss.backward()
            yield Step(done / steps, loss.item())


@hookimpl
def register_privacy(register: Callable[[type[Privacy]], None]) -> None:
    register(Starter)
