"""Labels that are not one class for each record, and what to tell the user about them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from ecgfed_core import RunConfig

SEVERAL_LABELS = 'To learn several for each record, set task = "multilabel".'
A_NUMBER = (
    "To predict a number, put it in a column of its own and "
    'set task = { name = "regression", target = "COLUMN" }.'
)
IF_CLASSES = "If these really are classes, list all of the run's in `classes`."

# More numbers than this are measurements rather than grades or codes.
MOST_NUMBERED_CLASSES = 10
NAMED_IN_A_REFUSAL = 4

_NUMBER = re.compile(r"[-+<>]? ?\d+(?:[.,](?P<fraction>\d+))?\+? ?(?:%|[^\W\d_]{1,6})?")
_SEPARATOR = re.compile(r"[;,|&]|\+(?= ?\w)|\sand\s", re.I)
# These also occur within one name, as in "ST/T change" and "incomplete RBBB".
_SLASH, _JOINER = re.compile(r"[/\\:]"), re.compile(r"[\s_-]+")


def chosen_classes(config: RunConfig) -> list[str]:
    """Those that the run lists under `classes`."""
    return getattr(config.task, "classes", None) or []


def label_problems(records: Mapping[str, int], config: RunConfig) -> Iterator[str]:
    """Why these labels, each with its number of records, are no classes. One named in `classes` is."""
    if config.task.targets != "class":
        return
    chosen = {name.casefold() for name in chosen_classes(config)}
    known = chosen | {name.casefold() for name in config.dataset.classes()}
    if not chosen and _are_measurements(records):
        yield (
            f"its {len(records):,} labels, {_some(list(records))}, look like measurements or ids, and "
            f"not like classes. {A_NUMBER} {IF_CLASSES}"
        )
        return
    # A run that names its classes leaves the other labels out, which must not cost it cases of its own.
    lists = [
        label
        for label in records
        if label.casefold() not in chosen
        and len(pieces := _pieces(label.casefold(), known)) > 1
        and (not chosen or chosen & pieces)
    ]
    if lists:
        count = sum(records[label] for label in lists)
        yield f"{count:,} record(s) have several labels in one: {_some(lists)}. {SEVERAL_LABELS} {IF_CLASSES}"


def _are_measurements(records: Mapping[str, int]) -> bool:
    numbers = [match for label in records if (match := _NUMBER.fullmatch(label))]
    # Classes recur. Where most records have a label of their own, there is nothing to learn.
    scattered = 2 * len(records) > sum(records.values())
    if 2 * len(numbers) <= len(records):
        return scattered and len(records) > MOST_NUMBERED_CLASSES
    fractions = sum(bool((number["fraction"] or "").strip("0")) for number in numbers)
    return len(numbers) > MOST_NUMBERED_CLASSES / (2 if scattered else 1) or fractions > 2


def _pieces(label: str, known: Collection[str]) -> set[str]:
    """The labels that one seems to list."""
    for separator, enough in ((_SEPARATOR, None), (_SLASH, any), (_JOINER, all)):
        pieces = {piece.strip(" '\"[](){}") for piece in separator.split(label)} - {""}
        if len(pieces) > 1 and (enough is None or enough(piece in known for piece in pieces)):
            return pieces
    return {label}


def _some(labels: Sequence[str]) -> str:
    more = len(labels) - NAMED_IN_A_REFUSAL
    return ", ".join(f"'{label}'" for label in labels[:NAMED_IN_A_REFUSAL]) + f" and {more:,} more" * (
        more > 0
    )
