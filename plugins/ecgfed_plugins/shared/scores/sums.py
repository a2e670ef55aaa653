"""Adding up sites' tables of counts, field by field."""

from collections.abc import Sequence
from typing import Any

from ecgfed_core.contracts import Options
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts


def total_of(parts: Sequence[Any]) -> Any:
    """Of numbers, or of like lists or tables of them. None adds nothing. Raises `ValueError` on a misfit."""
    if not (given := [part for part in parts if part is not None]):
        return None
    first = given[0]
    if isinstance(first, ScoreCounts):
        return ScoreCounts.total(given)
    if isinstance(first, Options):
        kind = type(first)
        return kind(**{key: total_of([getattr(part, key) for part in given]) for key in kind.model_fields})
    if isinstance(first, list):
        return [total_of(items) for items in zip(*given, strict=True)]
    return sum(given)
