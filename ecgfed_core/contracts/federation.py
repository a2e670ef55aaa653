"""Contracts for what happens between sites: combining, carrying and hosting."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ecgfed_core.contracts.plugin import Plugin
from ecgfed_core.data.recording import Floats
from ecgfed_core.observer import Observer

if TYPE_CHECKING:
    from flwr.serverapp import Grid
    from torch import Tensor

    from ecgfed_core.config import RunConfig
    from ecgfed_core.store.folder import RunFolder

# No site may take either name.
SERVER, EVERYONE = "server", "all"


class Aggregator(Plugin):
    """The defaults are a mean of the updates, weighted by site size and added to the model.

    It has six jobs: choose, weight, regularise, correct, combine and step. A run may list several
    aggregators, and each job is then done by the one that defines it.
    """

    hook_point = "aggregator"

    fraction: float = Field(1.0, gt=0, le=1, description="Share of the sites drawn to train each round.")

    def select(self, sites: Sequence[str], rng: np.random.Generator) -> list[str]:
        """At the server: which of the sites in good standing train this round."""
        drawn = rng.permutation(len(sites))[: self.how_many(len(sites))]
        return [sites[index] for index in sorted(drawn.tolist())]

    def how_many(self, sites: int) -> int:
        return max(1, round(self.fraction * sites))

    def weight(self, size: int) -> float:
        """How much a site of this public size counts."""
        return size

    def site_weight(self, size: int, own_counts: Sequence[float], class_counts: Sequence[float]) -> float:
        """What the server calls, with the task's counts as the site released them, and all sites' sum."""
        return self.weight(size)

    def regulariser(self, parameters: Sequence[Tensor]) -> Callable[[], None]:
        """At a site, given the global model: what adds to `.grad` before each step. It must use no data."""
        return lambda: None

    def correction(self, drift: Floats) -> Floats | None:
        """At a site: what is added to the gradient in each step of a round.

        `drift` is the site's local model less the global one that followed it, summed over the rounds so far.
        Each round counts as if it had had the full learning rate.
        """
        return None

    def combine(self, updates: Sequence[Floats], weights: Sequence[float]) -> Floats:
        """At the server: one change from the sites' updates. Overriding this needs plaintext."""
        total = np.zeros(len(updates[0]))
        for update, weight in zip(updates, weights, strict=True):
            total += update * np.float64(weight)
        return np.asarray(total / np.sum(weights), np.float32)

    def step(self, model: Floats, change: Floats, state: dict[str, Floats]) -> Floats:
        """Wherever the model is held: the next global model. `state` lasts from round to round."""
        return model + change


@dataclass(frozen=True)
class Address:
    run: str
    round: int
    sender: str
    recipient: str


class Envelope(ABC):
    """One party's means of wrapping whole messages, in both directions."""

    @abstractmethod
    def seal(self, payload: bytes, address: Address) -> bytes: ...

    @abstractmethod
    def unseal(self, sealed: bytes, address: Address) -> bytes:
        """The payload, if it was sealed for exactly this address; else raise `RefusedMessageError`."""


class Codec(ABC):
    """One party's means of handling updates that the server adds but cannot read."""

    # With fewer, a site could subtract its own update from the sum and read another's.
    fewest_sites = 3

    @property
    def step(self) -> float | None:
        """The even grid to which `encode` rounds each float64 value. Shared noise needs one."""
        return None

    @abstractmethod
    def encode(self, update: Floats, share: float) -> bytes:
        """At a site: its update times its share. The shares of a round sum to at most one."""

    @abstractmethod
    def accepts(self, encoded: bytes, size: int) -> bool:
        """At the server: whether this has the form of an update of `size` values."""

    @abstractmethod
    def add(self, encoded: Sequence[bytes]) -> bytes:
        """At the server."""

    @abstractmethod
    def decode(self, encoded: bytes, size: int) -> Floats:
        """At a site."""

    def for_network(self, buffers: NDArray[np.bool_]) -> Codec:
        """At a site: the codec to use, given which values are buffers, such as BatchNorm's statistics.

        Those can move a million times further in a round than a trained weight does.
        """
        return self

    def can_encode(self, update: Floats) -> bool:
        """At a site: whether a finite update is in the codec's range. If not, the site withholds it."""
        return True

    def among_sites(self) -> Envelope | None:
        """At a site: an envelope that every site can open, as often as it likes, and the server cannot.

        In it, one site hands the model to another that was away. Without one, the server must keep every
        sum until that site is back.
        """
        return None


class Transport(Plugin):
    """Brings an envelope, a codec, both or neither. `keys` is a party's own folder."""

    hook_point = "transport"
    # Whether it has an envelope that only the recipient can open.
    seals: ClassVar[bool] = False

    def provision(self, keys: Mapping[str, Path]) -> None:
        """Write into the folder of each party (`SERVER` and the sites) what it alone should hold.

        In a deployment, one site does this for a transport with a codec, and seals each folder to its party.
        """

    def envelope(self, party: str, keys: Path) -> Envelope | None:
        return None

    def codec(self, party: str, keys: Path) -> Codec | None:
        """Overriding this rules out `PLAINTEXT_UPDATES`."""
        return None


@dataclass(frozen=True)
class Job:
    config: RunConfig
    folder: RunFolder
    observer: Observer
    started: float = field(default_factory=time.monotonic)
    on_round: Callable[[Job, int, Sequence[Mapping[str, Any]]], None] = lambda job, number, rows: None


@dataclass(frozen=True)
class Fleet:
    """The server's way to its sites: a grid, each site's node id, and the server's keys.

    Where `keys` outlast the run, those of its codec are in `run_keys`. `away` names the sites that a
    round can do without and cannot reach, so that their backlog is not sealed again for nothing.
    """

    grid: Grid
    nodes: Mapping[str, int]
    keys: Path
    timeout: float | None = None
    run_keys: Path | None = None
    away: Callable[[], Collection[str]] = frozenset


class Runtime(Plugin):
    hook_point = "runtime"

    @abstractmethod
    def start(self, job: Job) -> AbstractContextManager[Fleet]:
        """Bring up sites that run `client_app`, and on leaving stop everything that was started."""
