"""One site's DP-SGD: Poisson sampling, clipping, noise, and the state that counts every release."""

import hashlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Guard, Integers, LocalTraining, Plan, PrivacyUnit, Spend, Step
from ecgfed_plugins.privacy.account import Account
from ecgfed_plugins.privacy.clipping import clipper_for
from ecgfed_plugins.privacy.entropy import Entropy

# A unit's class shares are whole multiples of one over this, so that rounding cannot betray a noised count.
GRID = 2**20


@dataclass
class DpSgd(Guard):
    """The true number of units is used only to draw them. Every setting follows from the released one."""

    plan: Plan
    state: dict[str, Any]
    counts_epsilon: float
    epsilon: float
    delta: float
    unit: PrivacyUnit
    clip: float
    beats_per_patient: int
    noise_multiplier: float | None
    repeatable_noise: bool

    releases_training_statistics = False

    def __post_init__(self) -> None:
        plan, state = self.plan, self.state
        owners = plan.owners(self.unit)
        _, self._unit_of_beat, self._lengths = np.unique(owners, return_inverse=True, return_counts=True)
        self._beats_by_unit = np.argsort(self._unit_of_beat, kind="stable")
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._group = self.beats_per_patient if plan.example == "beat" != self.unit else 1
        self._account = Account(state, self.epsilon, self.delta)
        if fresh := not state:
            self._release_counts()
        # A run begun by ecgfed 0.1 has published the true size, and goes on with it.
        self._size: int = state.get("size", len(self._lengths))
        self._rate = min(1.0, plan.batch_size / self._size)
        self._round_steps = max(1, round(plan.epochs / self._rate))
        if fresh:
            self._account.open(
                self.counts_epsilon, self._rate, self._round_steps, plan.rounds, self.noise_multiplier
            )
        self._noise: float = state["noise_multiplier"]

    def size(self) -> tuple[int, PrivacyUnit]:
        return self._size, self.unit

    def class_counts(self) -> list[float]:
        return list(self.state["class_counts"])

    def spent(self) -> Spend:
        epsilon, steps = self._account.spent()
        return Spend(
            epsilon=epsilon,
            delta=self.delta,
            unit=self.unit,
            noise_multiplier=self._noise,
            sample_rate=self._rate,
            steps=steps,
            accountant="rdp",
            guaranteed=not self.repeatable_noise,
        )

    def exhausted(self) -> bool:
        if self._account.allows(self._round_steps):
            return False
        # Said only now, since it depends on the released size, which must be on the state first.
        if not self.state["steps"]:
            raise EcgfedError(
                f"privacy.noise_multiplier {self._noise:g} spends epsilon {self.epsilon:g} per {self.unit} "
                "within one round. Raise it, or remove it to have the noise calibrated."
            )
        return True

    def _release_counts(self) -> None:
        """The Laplace mechanism on the units' class shares, which add up to one. Their sum is the size."""
        beats = np.zeros((len(self._lengths), self.plan.classes), np.int64)
        np.add.at(beats, self._unit_of_beat, self.plan.counts.clip(0))
        shares, scale = (beats * GRID // beats.sum(1, keepdims=True).clip(1)).sum(0), 1 / self.counts_epsilon
        counts = (shares + self._entropy("counts").laplace(self.plan.classes, scale * GRID)) / GRID
        # A count below the noise would give a rare class a wild weight, and a site none at all.
        self.state.update(
            class_counts=counts.clip(scale).tolist(), size=max(round(counts.sum()), math.ceil(scale))
        )

    def gradients(self, training: LocalTraining) -> Iterator[Step]:
        network, examples, entropy = training.network, training.examples, self._entropy(self.state["steps"])
        buffers = [buffer.clone() for buffer in network.buffers()]
        sizes = [own.shape[1:] for own in examples.inputs(examples.index(np.arange(0)))]
        with clipper_for(network, sizes, self._group, self.clip) as clipper:
            for step in range(1, self._round_steps + 1):
                # With dropout masks known from the seed, one more unit would visibly shift all the others'.
                entropy.seed_torch(examples.labels.device)
                index = examples.index(self._beats_of(self._draw(entropy), entropy))
                total = entropy.normal(clipper.size, index.device).mul_(self._noise * self.clip)
                for part in index.split(clipper.examples_at_once) if len(index) else ():
                    losses = partial(_losses, training, examples.labels[part])
                    clipper.add_to(total, examples.inputs(part), losses, training.autocast)
                # The expected size of the batch is public; its true size is not.
                clipper.set_gradients(total.div_(self._rate * self._size))
                yield Step(step / self._round_steps)
        if not all(map(torch.equal, buffers, network.buffers(), strict=True)):
            raise EcgfedError(
                "The model keeps statistics of its data without noise. Choose one that does not."
            )

    def _draw(self, entropy: Entropy) -> Integers:
        """A Poisson sample of the units. Every step starts here, so it is counted here."""
        self.state["steps"] += 1
        return entropy.subset(len(self._lengths), self._rate)

    def _beats_of(self, units: Integers, entropy: Entropy) -> Integers:
        """`_group` beats of each unit in a row, drawn with replacement."""
        picks = (
            entropy.integers(len(units) * self._group).reshape(-1, self._group) % self._lengths[units, None]
        )
        beats: Integers = self._beats_by_unit[(self._starts[units, None] + picks).ravel()]
        return beats

    def _entropy(self, purpose: str | int) -> Entropy:
        if self.repeatable_noise:
            return Entropy(hashlib.sha256(f"{self.plan.seed} {purpose}".encode()).digest())
        return Entropy(os.urandom(32))


def _losses(training: LocalTraining, labels: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    return training.loss(logits, labels)
