"""Words and tables that the report and the model card both show, free of HTML and of Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ecgfed_core import figure


class Cell(NamedTuple):
    """`aside` is what qualifies the text, such as its interval."""

    text: str
    aside: str = ""


class Table(NamedTuple):
    """Each row begins with its name."""

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Section:
    """Its `caveats` limit its `paragraphs`, and stand right after them."""

    title: str
    paragraphs: Sequence[str] = ()
    caveats: Sequence[str] = ()
    tables: Sequence[Table] = ()


def count(value: float | None) -> str:
    return "n/a" if value is None else f"{value:,.0f}"


def span(ends: Sequence[float]) -> str:
    """A dash beside a minus sign would be misread."""
    return (" to " if ends[0] < 0 else "\N{EN DASH}").join(map(figure, (ends[0], ends[-1])))


def scored(scores: Mapping[str, Any] | None, key: str, intervals: Mapping[str, Any] | None = None) -> Cell:
    # Version 0.1 stored intervals of no width, which would claim certainty.
    ends = (intervals or {}).get(key)
    return Cell(figure((scores or {}).get(key)), span(ends) if ends and ends[0] < ends[1] else "")
