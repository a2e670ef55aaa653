"""One site's DP-SGD: Poisson sampling, clipping, noise, and the state that counts every release."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import FULL_BATCH, Guard, Integers, LocalTraining, Plan, PrivacyUnit, Spend, Step
from ecgfed_plugins.privacy.account import Account
from ecgfed_plugins.privacy.clipping import Clipper, clipper_for
from ecgfed_plugins.privacy.counts import unit_shares, with_gaussian_noise, with_laplace_noise
from ecgfed_plugins.privacy.entropy import Entropy

# Of epsilon, for a site's size and class counts. Beats are so many that they bear more noise.
COUNTS_SHARE = {"patient": 0.05, "record": 0.05, "beat": 0.03}
# With full batches, they cost this many steps for each one of training.
COUNTS_STEPS = 0.075


@dataclass
class DpSgd(Guard):
    """The true number of units is used only to draw them. Every setting follows from the released one.

    Under shared noise, any `sharers` sites together add the whole noise.
    """

    plan: Plan
    state: dict[str, Any]
    epsilon: float
    delta: float
    unit: PrivacyUnit
    clip: float
    beats_per_patient: int
    noise_multiplier: float | None
    repeatable_noise: bool
    sharers: int = 1

    releases_training_statistics = False

    def __post_init__(self) -> None:
        plan, state = self.plan, self.state
        owners = plan.owners(self.unit)
        _, self._unit_of_beat, self._lengths = np.unique(owners, return_inverse=True, return_counts=True)
        self._beats_by_unit = np.argsort(self._unit_of_beat, kind="stable")
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._group = self.beats_per_patient if plan.example == "beat" != self.unit else 1
        self._account = Account(state, self.epsilon, self.delta)
        if not state:
            self._open()
        # A run begun by ecgfed 0.1 has published the true size, and goes on with it.
        self._size: int = state.get("size", len(self._lengths))
        self._rate, self._round_steps = self._sampling(self._size)
        self._noise: float = state["noise_multiplier"]

    def size(self) -> tuple[int, PrivacyUnit]:
        return self._size, self.unit

    def class_counts(self) -> list[float]:
        return list(self.state["class_counts"])

    def size_raised_by(self) -> int:
        return int(self.state.get("size_raised_by", 0))

    def counts_noise(self) -> float:
        return float(self.state.get("counts_noise", 0))

    def spent(self) -> Spend:
        epsilon, steps = self._account.spent()
        return Spend(
            epsilon=epsilon,
            delta=self.delta,
            unit=self.unit,
            noise_multiplier=self._noise,
            sample_rate=self._rate,
            steps=steps,
            accountant="gdp" if self._rate == 1 else "pld",
            guaranteed=not self.repeatable_noise,
        )

    def exhausted(self) -> bool:
        if self._account.allows(self._round_steps):
            return False
        # Said only now, since it depends on the released size, which must be on the state first.
        if not self.state["steps"]:
            raise self._too_little_noise()
        return True

    def gradients(self, training: LocalTraining) -> Iterator[Step]:
        entropy = self._entropy(self.state["steps"])
        with self._clipper(training) as clipper:
            for step in range(1, self._round_steps + 1):
                total = entropy.normal(clipper.size, training.examples.labels.device)
                self._add_batch(total.mul_(self._noise * self.clip), clipper, training, entropy)
                # The expected size of the batch is public; its true size is not.
                clipper.set_gradients(total.div_(self._rate * self._size))
                yield Step(step / self._round_steps)

    def noised_sum(self, training: LocalTraining) -> Mapping[Tensor, Tensor]:
        entropy = self._entropy(self.state["steps"])
        with self._clipper(training) as clipper:
            total = torch.zeros(clipper.size, device=training.examples.labels.device)
            self._add_batch(total, clipper, training, entropy)
        noise = torch.from_numpy(entropy.exact_normal(clipper.size)) * self.noise_of_sum()
        parts = (total.cpu().double() / self.clip + noise).split([own.numel() for own in clipper.parameters])
        return dict(zip(clipper.parameters, parts, strict=True))

    def noise_of_sum(self) -> float:
        return self._noise / math.sqrt(self.sharers)

    def _open(self) -> None:
        """Release the size and the class counts, and calibrate the noise."""
        plan, account, entropy = self.plan, self._account, self._entropy("counts")
        shares = unit_shares(plan.counts, self._unit_of_beat, plan.most_counts)
        if plan.batch_size == FULL_BATCH:
            steps = max(1, round(COUNTS_STEPS * plan.rounds * plan.epochs))
            account.open(1.0, plan.epochs, plan.rounds, self.noise_multiplier, counts_steps=steps)
            if not account.allows(plan.epochs):
                raise self._too_little_noise()
            noise = self.state["noise_multiplier"] / math.sqrt(steps)
            counts = with_gaussian_noise(shares, plan.most_counts, noise, entropy)
        else:
            epsilon = COUNTS_SHARE[self.unit] * self.epsilon
            counts = with_laplace_noise(shares, plan.most_counts, epsilon, entropy)
            account.open(*self._sampling(counts.size), plan.rounds, self.noise_multiplier, epsilon)
        self.state.update(counts._asdict())

    def _sampling(self, size: int) -> tuple[float, int]:
        """The sample rate, and the steps of a round."""
        rate = min(1.0, self.plan.batch_size / size)
        return rate, max(1, round(self.plan.epochs / rate))

    def _too_little_noise(self) -> EcgfedError:
        return EcgfedError(
            f"privacy.noise_multiplier {self.state['noise_multiplier']:g} spends epsilon {self.epsilon:g} "
            f"per {self.unit} within one round. Raise it, or remove it to have the noise calibrated."
        )

    @contextmanager
    def _clipper(self, training: LocalTraining) -> Iterator[Clipper]:
        network, examples = training.network, training.examples
        buffers = [buffer.clone() for buffer in network.buffers()]
        sizes = [own.shape[1:] for own in examples.inputs(examples.index(np.arange(0)))]
        with clipper_for(network, sizes, self._group, self.clip) as clipper:
            yield clipper
        if not all(map(torch.equal, buffers, network.buffers(), strict=True)):
            raise EcgfedError(
                "The model keeps statistics of its data without noise. Choose one that does not."
            )

    def _add_batch(self, total: Tensor, clipper: Clipper, training: LocalTraining, entropy: Entropy) -> None:
        examples = training.examples
        # With dropout masks known from the seed, one more unit would visibly shift all the others'.
        entropy.seed_torch(examples.labels.device)
        index = examples.index(self._beats_of(self._draw(entropy), entropy))
        for part in index.split(clipper.examples_at_once) if len(index) else ():
            losses = partial(_losses, training, examples.labels[part])
            clipper.add_to(total, examples.inputs(part), losses, training.autocast)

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
        return Entropy.fresh(f"{self.plan.seed} {purpose}" if self.repeatable_noise else None)


def _losses(training: LocalTraining, labels: Tensor, logits: Tensor) -> Tensor:
    return training.loss(logits, labels)
