"""Contracts on the way from recordings to a site's examples."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from ecgfed_core.contracts.plugin import Plugin
from ecgfed_core.data.recording import Floats, Integers, Recording, Source, Unit
from ecgfed_core.observer import Observer


@dataclass(frozen=True)
class NamedSplit:
    """A published division of records. It is followed even where it parts a patient's records."""

    train: frozenset[str]
    test: frozenset[str]


class Dataset(Plugin):
    hook_point = "dataset"
    simulated: ClassVar[bool] = False
    # The options that choose among records. In a deployment only a site may set them.
    record_filters: ClassVar[tuple[str, ...]] = ()
    # `--data PATH` considers it only for tasks with these kinds of target, if any are named.
    only_for: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def classes(self) -> tuple[str, ...]:
        """The names that labels index."""

    @abstractmethod
    def default_leads(self) -> tuple[str, ...]:
        """The leads of a run that names none."""

    @abstractmethod
    def sources(self, observer: Observer) -> list[Source]:
        """Every selected recording, in a fixed order, fetched first if need be."""

    @abstractmethod
    def read(self, source: Source) -> Recording:
        """At its own rate, with all its leads. Raise `UnusableRecordError` to have it left out and listed."""

    def members(self) -> Sequence[Dataset]:
        return [self]

    def unit(self) -> Unit:
        """What labels belong to, and so what is scored."""
        return "beat"

    def names_patients(self) -> bool:
        """False if `Source.patient` is a mere stand-in, so that two records may be of one person.

        It is asked while a run is checked, so it must download nothing.
        """
        return True

    def is_simulated(self) -> bool:
        return self.simulated

    def named_splits(self) -> Mapping[str, NamedSplit]:
        return {}

    @classmethod
    def options_for(cls, path: Path) -> dict[str, Any] | None:
        """The options that read `--data PATH`, if it holds this kind of data."""
        return None


class Filter(Plugin):
    hook_point = "filter"

    @abstractmethod
    def apply(self, signal: Floats, rate: float) -> Floats:
        """Clean a finite (leads, samples) signal without moving it in time or changing the input."""


class Segmenter(Plugin):
    hook_point = "segmenter"

    before: int = Field(99, ge=0, le=5000, description="Samples before R, at the run's rate.")
    after: int = Field(201, ge=1, le=5000, description="Samples from R on.")
    edges: Literal["drop", "pad"] = Field(
        "drop", description="Drop or zero-pad a beat without a whole window."
    )

    @abstractmethod
    def find(self, recording: Recording) -> Integers:
        """The R peaks, in rising order. The task cuts the beats, and gives each its rhythm and label.

        The recording is unfiltered and finite, and holds every usable lead, the run's own first.
        """

    def leads_used(self, recording: Recording) -> tuple[str, ...]:
        """Which leads `find` reads."""
        return recording.leads


class Partitioner(Plugin):
    hook_point = "partitioner"

    sites: int = Field(5, ge=1, le=1000, description="Number of sites; 1 is central training.")

    def site_count(self) -> int | None:
        """How many sites there will be, if that is known before the data is read."""
        return self.sites

    def site_names(self, origins: Sequence[str]) -> list[str]:
        """The sites, given where each unit came from."""
        return [f"site-{number}" for number in range(self.sites)]

    @abstractmethod
    def deal(self, counts: Integers, origins: Sequence[str], rng: np.random.Generator) -> Integers:
        """An index into `site_names` for each unit: a whole patient, or a beat under a split by beat.

        `counts` has a row of the task's counts for each unit, with at least as many units as sites.
        No site may stay empty.
        """
