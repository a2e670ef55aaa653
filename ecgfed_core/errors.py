"""The error that users see, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class EcgfedError(Exception):
    """A fault that the user can fix. The CLI prints its text and no traceback."""


class RefusedMessageError(EcgfedError):
    """A message was altered, replayed, malformed or meant for someone else."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name or, when none is near, all of them."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(typed.lower(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(names.values()))}." if names else "Remove it."
