"""How a dataset's labels become a run's classes, and which of them are no classes."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import combinations

from ecgfed_core import RunConfig, did_you_mean
from ecgfed_core.contracts import Task

SEVERAL_LABELS = 'To learn several for each record, set task = "multilabel".'
PART_THEM = "Part them with ';'."
A_NUMBER = (
    "To predict a number, put it in a column of its own and "
    'set task = { name = "regression", target = "COLUMN" }.'
)
IF_CLASSES = "If these really are classes, list all of the run's in 'classes'."

# More numbers than this are measurements rather than grades or codes.
MOST_NUMBERED_CLASSES = 10
NAMED_IN_A_REFUSAL = 4
# The search for a label's parts takes time with the square of its length.
MOST_WORDS = 40

_NUMBER = re.compile(r"[-+<>]? ?\d+(?:[.,](?P<fraction>\d+))?\+? ?(?:%|[^\W\d_]{1,6})?")
_SEPARATOR = re.compile(r"[;,|&]|\+(?= ?\w)|\sand\s", re.I)
# These also occur within one name, as in "ST/T change".
_SLASH = re.compile(r"[/\\:]")
_MISSING = {"na", "n/a", "#n/a", "nan", "none", "null", "<na>", "unknown", "?"}
_WORD = re.compile(r"[^\W_]+")
_CONNECTIVES = {"and", "or", "with", "w", "plus", "und", "mit", "et", "avec", "con", "com"}

Words = tuple[str, ...]


def chosen_classes(config: RunConfig) -> list[str]:
    """Those that the run lists under `classes`."""
    return getattr(config.task, "classes", None) or []


def label_map_of(task: Task) -> dict[str, str]:
    return getattr(task, "label_map", None) or {}


def mapped(label: str, label_map: Mapping[str, str]) -> str:
    return next((name for own, name in label_map.items() if own.casefold() == label.casefold()), label)


def mapped_classes(labels: Sequence[str], label_map: Mapping[str, str]) -> list[str]:
    """Letter case tells no two apart. A class is spelt as the data first spells it, else as the map does."""
    names = [mapped(label, label_map) for label in labels]
    spelt = {name.casefold(): name for name in reversed([*(n for n in names if n in labels), *names])}
    return list(dict.fromkeys(spelt[name.casefold()] for name in names))


def label_map_problems(config: RunConfig) -> Iterator[str]:
    label_map, dataset = label_map_of(config.task), config.dataset
    held = {name.casefold() for name in dataset.classes()}
    classes = {name.casefold(): name for name in chosen_classes(config)}
    for own, name in label_map.items():
        if own.casefold() not in held:
            yield f"label_map: {dataset.title} has no label '{own}'. {did_you_mean(own, dataset.classes())}"
        if (first := mapped(own, label_map)).casefold() != name.casefold():
            yield f"label_map: '{own}' counts as '{first}' and as '{name}', since case is ignored. Keep one."
        # A label may be mapped out of the run, but hardly to what is nearly one of its classes.
        if name.casefold() not in classes:
            for near in get_close_matches(name.casefold(), classes, 1, cutoff=0.85):
                yield f"label_map: '{name}' is not among 'classes'. Did you mean '{classes[near]}'?"


def label_problems(records: Mapping[str, int], config: RunConfig) -> Iterator[str]:
    """Why these labels, each with its number of records, are no classes.

    One that `classes` or `label_map` names is as the user wants it.
    """
    label_map, single = label_map_of(config.task), config.task.targets == "class"
    chosen = {name.casefold() for name in chosen_classes(config)}
    counted = Counter[str]()
    for label, count in records.items():
        counted[mapped(label, label_map)] += count
    if single and not chosen and _are_measurements(counted):
        yield (
            f"its {len(counted):,} labels, {_some(list(counted))}, look like measurements or ids, and "
            f"not like classes. {A_NUMBER} {IF_CLASSES}"
        )
        return
    named = chosen | {name.casefold() for name in label_map}
    # R and pandas write these for an empty cell, which means "none", while a person means "unknown".
    if not single and (blank := [label for label in records if label.casefold() in _MISSING - named]):
        yield (
            f"{_some(blank)} may mean no label or no diagnosis made. Leave the cell empty if the record has "
            f"none of the labels, and remove its row if that is unknown. {IF_CLASSES}"
        )
    names = {name.casefold() for name in (*config.dataset.classes(), *chosen, *label_map.values())}
    known = {_words(name): name for name in sorted(names)}

    def is_list(label: str) -> bool:
        pieces = (_separated(label, names) if single else None) or _made_of(label, known)
        # A run that names its classes leaves the other labels out, which must not cost it cases of its own.
        return len(pieces) > 1 and (
            not chosen or any(mapped(p, label_map).casefold() in chosen for p in pieces)
        )

    if lists := [label for label in records if label.casefold() not in named and is_list(label.casefold())]:
        count, way_out = sum(records[label] for label in lists), SEVERAL_LABELS if single else PART_THEM
        held = "1 record has" if count == 1 else f"{count:,} records have"
        yield f"{held} several labels in one: {_some(lists)}. {way_out} {IF_CLASSES}"


def _are_measurements(records: Mapping[str, int]) -> bool:
    numbers = [match for label in records if (match := _NUMBER.fullmatch(label))]
    # Classes recur. Where most records have a label of their own, there is nothing to learn.
    scattered = 2 * len(records) > sum(records.values())
    if 2 * len(numbers) <= len(records):
        return scattered and len(records) > MOST_NUMBERED_CLASSES
    fractions = sum(bool((number["fraction"] or "").strip("0")) for number in numbers)
    return len(numbers) > MOST_NUMBERED_CLASSES / (2 if scattered else 1) or fractions > 2


def _separated(label: str, names: Collection[str]) -> set[str]:
    """The labels that one lists between separators, if it does."""
    for separator in (_SEPARATOR, _SLASH):
        pieces = {piece.strip(" '\"[](){}") for piece in separator.split(label)} - {""}
        if len(pieces) > 1 and (separator is _SEPARATOR or not pieces.isdisjoint(names)):
            return pieces
    return set()


def _made_of(label: str, known: Mapping[Words, str]) -> set[str]:
    """The other labels that make up all of one, as in "1st AVB_RBBB" or "AF with RBBB", if any do."""
    words = () if _NUMBER.fullmatch(label) else _words(label)
    # By number of words, the labels that make up so many of the first.
    covered: dict[int, set[str]] = {0: set()}
    for start, end in combinations(range(len(words) + 1), 2):
        if start not in covered or end - start == len(words):
            continue
        if (part := words[start:end]) in known:
            covered[end] = max(covered.get(end, set()), covered[start] | {known[part]}, key=len)
        elif start and _CONNECTIVES.issuperset(part):
            covered.setdefault(end, covered[start])
    return covered.get(len(words), set())


def _words(label: str) -> Words:
    return tuple(_WORD.findall(label)[:MOST_WORDS])


def _some(labels: Sequence[str]) -> str:
    more = len(labels) - NAMED_IN_A_REFUSAL
    return ", ".join(f"'{label}'" for label in labels[:NAMED_IN_A_REFUSAL]) + f" and {more:,} more" * (
        more > 0
    )
