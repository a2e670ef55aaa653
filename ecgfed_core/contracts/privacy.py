"""The contract for everything that a site computes from its training data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ecgfed_core.contracts.plugin import Options, Plugin
from ecgfed_core.data.recording import Integers

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ecgfed_core.config import RunConfig
    from ecgfed_core.contracts.learning import LossFunction
    from ecgfed_core.data.examples import Examples

# What a guarantee is for, or a site's size counts.
PrivacyUnit = Literal["patient", "record", "beat"]
# The `batch_size` of a plan in which every step takes all of a site's data.
FULL_BATCH = 2**62


@dataclass(frozen=True)
class Plan:
    """A site's training examples, and the most training that the run will ask of it.

    `labels` are their targets, and `counts` has the task's row of `classes` counts for each, which
    adds up to at most `most_counts`. `sites` is the number of sites in the run.
    """

    labels: NDArray[Any]
    patients: Integers
    classes: int
    rounds: int
    epochs: int
    batch_size: int
    seed: int
    records: Integers
    counts: Integers
    example: str
    most_counts: int = 1
    sites: int = 1

    def owners(self, unit: PrivacyUnit) -> Integers:
        """A number for each example, shared by the examples of one unit."""
        if unit == self.example:
            return np.arange(len(self.labels))
        return self.records if unit == "record" else self.patients


@dataclass(frozen=True)
class LocalTraining:
    """One round of training. `rng` follows from the run's seed, which the server knows."""

    network: nn.Module
    examples: Examples
    loss: LossFunction
    autocast: Callable[[], AbstractContextManager[Any]]
    rng: np.random.Generator


# The name that plugins written for version 0.1 import.
Lesson = LocalTraining


@dataclass(frozen=True)
class Step:
    """How much of the round is done, and the batch's loss if it may leave the site."""

    fraction: float
    loss: float | None = None


class Spend(Options):
    """A site's privacy loss so far, with the figures that an accountant needs to check it."""

    epsilon: float
    delta: float
    unit: str
    noise_multiplier: float
    sample_rate: float
    steps: int
    accountant: str
    guaranteed: bool


class Promise(Options):
    """The most that a whole run can cost one unit. A deployed site reserves it from its lifetime budget."""

    epsilon: float
    delta: float
    unit: str
    guaranteed: bool
    # Whether it holds only if other sites add their part of the noise.
    trusts_other_sites: bool = Field(False, exclude_if=lambda trusts: not trusts)


class SharedNoise(NamedTuple):
    """A sum of fewer than `fewest_sites` has too little noise to be read. `clip` is the unit of each term."""

    fewest_sites: int
    clip: float


@dataclass(frozen=True)
class Outlook:
    """What is public before training: the sites' sizes, the sum of their counts, and the trained weights."""

    sizes: Sequence[int]
    counts: Mapping[str, float]
    weights: int
    outputs: int
    counts_noise: float = 0.0


class Guard(ABC):
    """Stands between one site's training data and whatever leaves the site."""

    # Where false, the site's health is measured on its validation patients instead.
    releases_training_statistics: bool

    @abstractmethod
    def size(self) -> tuple[int, str]:
        """The site's size or a private estimate, which weights its updates, and what it counts."""

    @abstractmethod
    def class_counts(self) -> list[float]:
        """The sums of the plan's `counts`, or a private estimate. Asked once in a run."""

    @abstractmethod
    def gradients(self, training: LocalTraining) -> Iterator[Step]:
        """Fill the network's `.grad` for each step of one round; the caller steps between yields."""

    def size_raised_by(self) -> int:
        """What was added to a noised size to keep it positive, and would inflate the sum over sites."""
        return 0

    def counts_noise(self) -> float:
        """About how far each of `class_counts` may be off. A noised count can be below zero."""
        return 0.0

    def noised_sum(self, training: LocalTraining) -> Mapping[Tensor, Tensor]:
        """Under shared noise, a round in place of `gradients`: a float64 tensor for each trained parameter.

        It is the sum of all units' clipped gradients over `SharedNoise.clip`, with this site's part of the
        noise. The core lets it out only encrypted.
        """
        raise NotImplementedError

    def noise_of_sum(self) -> float:
        """The standard deviation of that part."""
        raise NotImplementedError

    def exhausted(self) -> bool:
        """Whether one more round would overspend the budget."""
        return False

    def spent(self) -> Spend | None:
        return None


class Privacy(Plugin):
    hook_point = "privacy"

    def promise(self) -> Promise | None:
        """None if training is not differentially private."""
        return None

    def cost(self, state: dict[str, Any]) -> Promise | None:
        """What a deployed site is charged if the run ends with this state, at most the promise.

        The server chooses when a run ends, having seen all that came before, and this must hold even so.
        """
        return self.promise()

    def doubts(self, sizes: Sequence[int]) -> Iterable[str]:
        """What to tell the user before training, once the sites' public sizes are known."""
        return ()

    def forecast(self, config: RunConfig, outlook: Outlook) -> Iterable[str]:
        """Warnings, before training, that the noise will drown what there is to learn."""
        return ()

    def recipe(self, config: RunConfig, given: Collection[str]) -> Mapping[str, Any]:
        """Run-file keys for a run that does not set them. `given` has the dotted keys that it does set."""
        return {}

    def network_problems(self, network: nn.Module, sizes: Sequence[Sequence[int]]) -> Iterable[str]:
        """Why the guard cannot train this network, whose inputs have these sizes for one example."""
        return ()

    def shared_noise(self, sites: int) -> SharedNoise | None:
        """For a run of so many sites, where the promise trusts other sites."""
        return None

    def release(self, total: NDArray[np.float64], purpose: str) -> NDArray[np.float64] | None:
        """A sum over units of vectors of length at most one, noised for the whole promise. None if it cannot.

        Each unit may be in one such sum in a run, and then in no training.
        """
        return None

    def release_noise(self) -> float | None:
        """The standard deviation of the noise that `release` adds to each value."""
        return None

    @abstractmethod
    def guard(self, plan: Plan, state: dict[str, Any]) -> Guard:
        """A guard that keeps all its state as JSON values in `state`, which starts empty.

        The site writes the state to disk before anything that the guard computed leaves.
        """
