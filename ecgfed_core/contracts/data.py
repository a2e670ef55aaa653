"""Contracts on the way from recordings to a site's beats."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ecgfed_core.contracts.plugin import Plugin
from ecgfed_core.data.beats import Beats
from ecgfed_core.data.recording import Floats, Integers, Recording, Source
from ecgfed_core.observer import Observer


@dataclass(frozen=True)
class NamedSplit:
    """A published division of records. It is followed even where it parts a patient's records."""

    train: frozenset[str]
    test: frozenset[str]


class Dataset(Plugin):
    hook_point = "dataset"
    simulated: ClassVar[bool] = False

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
    def read(self, source: Source) -> Recording: ...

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

    @abstractmethod
    def segment(self, recording: Recording) -> Beats:
        """Find and cut the beats of a filtered recording; `cut_beats` does the cutting."""


class Partitioner(Plugin):
    hook_point = "partitioner"

    sites: int = Field(5, ge=1, le=1000, description="Number of sites; 1 is central training.")

    @abstractmethod
    def deal(self, counts: Integers, rng: np.random.Generator) -> Integers:
        """The site, from 0, of each unit: a whole patient, or a beat under a split by beat.

        `counts` is (units, classes), with at least as many units as sites. No site may stay empty.
        """
