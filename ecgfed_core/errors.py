"""The error that users see, and help in wording it."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

SHORT_NAME = 6


class EcgfedError(Exception):
    """A fault that the user can fix. The CLI prints its text and no traceback."""


class UnusableRecordError(EcgfedError):
    """One recording cannot be used; it is left out and listed, and the run goes on.

    `reason` is a short phrase that names no file or person, such as "broken header". Records are counted by
    it. `detail` stays with the data.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


class NoExamplesError(EcgfedError):
    """Every record of a dataset was left out."""


class RefusedMessageError(EcgfedError):
    """A message was altered, replayed, malformed or meant for someone else."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name or, when none is near, all of them."""
    names = {name.lower(): name for name in known}
    nearest = get_close_matches(typed.lower(), names, n=1)
    # Two long words can share an ending and mean different things, as sensitivity and specificity do.
    if nearest and (len(typed) <= SHORT_NAME or _is_a_slip(typed.lower(), nearest[0])):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(names.values()))}." if names else "Remove it."


def _is_a_slip(typed: str, name: str) -> bool:
    return typed in name or name in typed or SequenceMatcher(None, typed, name).ratio() >= 0.7


def counted(count: int, thing: str) -> str:
    """As in "1 site", "2,000 records" and "3 classes"."""
    ending = "" if count == 1 else "es" if thing.endswith("s") else "s"
    return f"{count:,} {thing}{ending}"
