"""The group that a record's field puts it in, for scores by group."""

from bisect import bisect_right
from collections.abc import Sequence

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import LONGEST_GROUP_NAME, UNKNOWN_GROUP, Recording
from ecgfed_plugins.shared.fields import BLANK, WORDS, field_value

AGE_EDGES = (40, 60, 80)
# For a number of which nothing is known: 0, and 0.1, 0.2, 0.5, 1, 2, 5 and so on. No patient has a say.
ROUND_EDGES = (0, *(step * 10**power / 10 for power in range(6) for step in (1, 2, 5)))
# Whole numbers below this are taken as codes, such as a stage of disease.
CODES = 10


def group_of(recording: Recording, name: str, edges: Sequence[float] | None) -> str:
    fields, name = {key.casefold(): text for key, text in recording.fields.items()}, name.casefold()
    text = " ".join(
        "".join(own if own.isprintable() else " " for own in fields.get(name, "")).casefold().split()
    )
    try:
        value = field_value(recording, name)
    except UnusableRecordError:
        is_known = not (text in BLANK or edges or name in ("age", "sex"))
        return text[:LONGEST_GROUP_NAME] if is_known else UNKNOWN_GROUP
    if name == "sex":
        return "male" if value else "female"
    if edges or name == "age":
        return _band(value, edges or AGE_EDGES)
    if text in WORDS:
        return text
    return str(int(value)) if value in range(CODES) else _band(value, ROUND_EDGES)


def _band(value: float, edges: Sequence[float]) -> str:
    if not (place := bisect_right(edges, value)):
        return f"under {edges[0]:g}"
    low = edges[place - 1]
    return f"{low:g} to under {edges[place]:g}" if place < len(edges) else f"{low:g} and over"
