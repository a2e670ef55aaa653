"""One site's DP-SGD: Poisson sampling, clipping, noise, and the ledger that counts every release."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from ecgfed_core.contracts import Guard, Lesson, Plan, Spend, Step
from ecgfed_core.data.recording import Integers
from ecgfed_core.errors import EcgfedError
from ecgfed_plugins.privacy.accounting import epsilon_of, noise_for
from ecgfed_plugins.privacy.clipping import clipper_for
from ecgfed_plugins.privacy.entropy import Entropy

# Class counts are released in steps of the same mechanism, so one noise, rate and step count cover all.
COUNTING_SHARE = 0.02


@dataclass
class DpSgd(Guard):
    plan: Plan
    ledger: dict[str, Any]
    epsilon: float
    delta: float
    unit: Literal["patient", "beat"]
    clip: float
    beats_per_patient: int
    noise_multiplier: float | None
    repeatable_noise: bool

    releases_training_statistics = False

    def __post_init__(self) -> None:
        plan, by_patient = self.plan, self.unit == "patient"
        owners = plan.patients if by_patient else np.arange(len(plan.labels))
        _, self._unit_of_beat, self._lengths = np.unique(owners, return_inverse=True, return_counts=True)
        self._beats_by_unit = np.argsort(self._unit_of_beat, kind="stable")
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._group = self.beats_per_patient if by_patient else 1
        self._rate = min(1.0, plan.batch_size / len(self._lengths))
        self._round_steps = max(1, round(plan.epochs / self._rate))
        self._counting_steps = max(1, round(COUNTING_SHARE * plan.rounds * self._round_steps))
        if not self.ledger:
            planned = self._counting_steps + plan.rounds * self._round_steps
            noise = self.noise_multiplier or noise_for(self.epsilon, self._rate, planned, self.delta)
            self.ledger.update(noise_multiplier=noise, sample_rate=self._rate, steps=0)
        self._noise: float = self.ledger["noise_multiplier"]

    def size(self) -> tuple[int, Literal["patient", "beat"]]:
        return len(self._lengths), self.unit

    def spent(self) -> Spend:
        return Spend(
            epsilon=self._epsilon_after(0),
            delta=self.delta,
            unit=self.unit,
            accountant="rdp",
            guaranteed=not self.repeatable_noise,
            **self.ledger,
        )

    def exhausted(self) -> bool:
        return self._epsilon_after(self._round_steps) > self.epsilon

    def class_counts(self) -> list[float]:
        """Each unit gives its class shares, a vector of norm at most one."""
        if (
            self._epsilon_after(self._counting_steps + self._round_steps * bool(self.plan.rounds))
            > self.epsilon
        ):
            raise EcgfedError(
                f"privacy.noise_multiplier {self._noise:g} spends epsilon {self.epsilon:g} per {self.unit} "
                "within one round. Raise it, or remove it to have the noise calibrated."
            )
        shares = np.zeros((len(self._lengths), self.plan.classes))
        np.add.at(shares, (self._unit_of_beat, self.plan.labels), 1 / self._lengths[self._unit_of_beat])
        entropy, steps = self._entropy(), self._counting_steps
        noised = [
            shares[self._draw(entropy)].sum(0) + self._noise * entropy.normal(self.plan.classes).numpy()
            for _ in range(steps)
        ]
        # A count below the noise would give a rare class a wild weight.
        floor = self._noise / np.sqrt(steps)
        return [float(count) for count in np.maximum(np.mean(noised, 0), floor) / self._rate]

    def gradients(self, lesson: Lesson) -> Iterator[Step]:
        network, examples, entropy = lesson.network, lesson.examples, self._entropy()
        buffers = [buffer.clone() for buffer in network.buffers()]
        with clipper_for(network, self._group, self.clip) as clipper:
            for step in range(1, self._round_steps + 1):
                # With dropout masks known from the seed, one more unit would visibly shift all the others'.
                torch.manual_seed(int(entropy.integers(1)[0]))
                index = examples.index(self._beats_of(self._draw(entropy), entropy))
                total = entropy.normal(clipper.size, index.device).mul_(self._noise * self.clip)
                for part in index.split(clipper.examples_at_once) if len(index) else ():
                    losses = partial(_losses, lesson, examples.labels[part])
                    clipper.add_to(total, examples.inputs(part), losses, lesson.autocast)
                # The expected size of the batch is public; its true size is not.
                clipper.set_gradients(total.div_(self._rate * len(self._lengths)))
                yield Step(step / self._round_steps)
        if not all(map(torch.equal, buffers, network.buffers())):
            raise EcgfedError(
                "The model keeps statistics of its data without noise. Choose one that does not."
            )

    def _draw(self, entropy: Entropy) -> Integers:
        """A Poisson sample of the units. Every use of the data starts here, so it is counted here."""
        self.ledger["steps"] += 1
        return entropy.subset(len(self._lengths), self._rate)

    def _beats_of(self, units: Integers, entropy: Entropy) -> Integers:
        """`_group` beats of each unit in a row, drawn with replacement."""
        picks = (
            entropy.integers(len(units) * self._group).reshape(-1, self._group) % self._lengths[units, None]
        )
        beats: Integers = self._beats_by_unit[(self._starts[units, None] + picks).ravel()]
        return beats

    def _entropy(self) -> Entropy:
        if self.repeatable_noise:
            return Entropy(hashlib.sha256(f"{self.plan.seed} {self.ledger['steps']}".encode()).digest())
        return Entropy(os.urandom(32))

    def _epsilon_after(self, more_steps: int) -> float:
        return epsilon_of(self._noise, self._rate, self.ledger["steps"] + more_steps, self.delta)


def _losses(lesson: Lesson, labels: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    return lesson.loss(logits, labels)
