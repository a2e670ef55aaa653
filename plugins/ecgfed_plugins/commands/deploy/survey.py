"""A site's answer to a survey, and how its counts are made safe to tell."""

from collections import Counter
from collections.abc import Collection, Mapping
from math import ceil, sqrt
from statistics import NormalDist
from typing import Annotated

import numpy as np
from pydantic import Field

from ecgfed_core.contracts import Options, Privacy, Promise, Unit
from ecgfed_plugins.commands.deploy.policy import Topic
from ecgfed_plugins.commands.deploy.protocol import digest

# Under noise, the most names that one patient counts towards. A whole set of leads or fields is one name.
MOST_NAMES: Mapping[Topic, int] = {"labels": 3, "leads": 1, "rates": 1, "fields": 1}
BETWEEN_NAMES = ";"

# The names that one patient has, by topic.
Profile = Mapping[Topic, Collection[str]]
Counts = dict[Topic, dict[str, Annotated[int, Field(ge=0, le=10**12)]]]


class Survey(Options):
    """A name is missing from `counts` if it has under `least`. A topic is missing if it is not told."""

    date: str = Field(pattern=r"^\d{4}-\d\d-\d\d$")
    # What is counted: patients, or records where those are protected or no patient is named.
    unit: str = Field(pattern="^(patient|record)$")
    total: int | None = Field(ge=0, le=10**12)
    counts: Counts
    least: int = Field(ge=1)
    labels_of: Unit | None
    simulated: bool
    cost: Promise | None = None
    deviation: float | None = None

    def in_words(self) -> str:
        topics = (
            f"{topic.capitalize()}: {', '.join(f'{name} ({n:,})' for name, n in own.items()) or 'none'}."
            for topic, own in self.counts.items()
        )
        size = f"Under {self.least}" if self.total is None else f"{self.total:,}"
        return " ".join([f"{size} {self.unit}s.", *topics])


def exact_counts(profiles: Mapping[str, Profile], topics: Collection[Topic], least: int) -> Counts:
    counted = {topic: Counter(name for own in profiles.values() for name in own[topic]) for topic in topics}
    return {
        topic: {name: own[name] for name in sorted(own) if own[name] >= least}
        for topic, own in counted.items()
    }


class NoisedCounting:
    """Gaussian noise on each count, and a threshold for the names (Gopi et al., 2020).

    A patient adds one to the total and to at most `most` names, which bounds the norm that `privacy` needs.
    A name that only this patient has would give them away by appearing at all. The threshold lets that
    happen with a chance of at most `delta`, which comes on top of the noise's own.
    """

    def __init__(self, privacy: Privacy, delta: float, topics: Collection[Topic], fewest: int) -> None:
        most = sum(MOST_NAMES[topic] for topic in topics)
        self._privacy, self._topics, self._norm = privacy, topics, sqrt(1 + most)
        self.deviation = self._norm * (privacy.release_noise() or 0)
        # Counts are rounded, which can add a half.
        self.least = max(fewest, ceil(2 - self.deviation * NormalDist().inv_cdf(delta / most)))

    def counts(self, profiles: Mapping[str, Profile]) -> tuple[int, Counts]:
        bounded = {owner: self.bounded(owner, own) for owner, own in profiles.items()}
        exact = exact_counts(bounded, self._topics, 1)
        sums = np.array([len(profiles), *(count for own in exact.values() for count in own.values())])
        noised = self._privacy.release(sums / self._norm, "survey")
        assert noised is not None
        values = iter(np.rint(noised * self._norm).astype(int).tolist())
        total = max(next(values), 0)
        return total, {
            topic: {name: count for name in own if (count := next(values)) >= self.least}
            for topic, own in exact.items()
        }

    def bounded(self, owner: str, profile: Profile) -> Profile:
        """Which names stay follows from this patient alone, and favours none."""
        return {
            topic: sorted(profile[topic], key=lambda name: digest([owner, name]))[: MOST_NAMES[topic]]
            for topic in self._topics
        }
