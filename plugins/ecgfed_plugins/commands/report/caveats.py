"""A run's notes, sorted by the claim that each limits, so that a page can set the two side by side."""

import re
from collections.abc import Iterable

# The first that matches takes a note. Notes are stored as sentences, and any plugin may write one.
_TOPICS = {
    "joining": r"trained alone|training alone",
    "scores": r"no better than|too few to tell|figures (here are exact|carry noise|lack)|figures of site",
    "privacy": r"[Ee]psilon|[Pp]rivacy|\bprotect|carry noise|shared noise|guarantee",
}
_AT_CHANCE = re.compile(r"The model is no better than (?!chance on )|The test patients are too few to tell")


def by_topic(notes: Iterable[str]) -> dict[str, list[str]]:
    """Under "joining", "scores", "privacy" or "other"."""
    sorted_notes: dict[str, list[str]] = {topic: [] for topic in (*_TOPICS, "other")}
    for note in notes:
        topics = (topic for topic, pattern in _TOPICS.items() if re.search(pattern, note))
        sorted_notes[next(topics, "other")].append(note)
    return sorted_notes


def doubts_the_whole_model(note: str) -> bool:
    """And not only some of its classes."""
    return bool(_AT_CHANCE.match(note))
