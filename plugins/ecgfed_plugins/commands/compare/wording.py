"""The legends and small print of a comparison's figures, for a reader who has not seen the run files."""

from collections.abc import Mapping, Sequence
from typing import Any

from ecgfed_plugins.commands.compare.comparison import NOISE, Group, differences
from ecgfed_plugins.commands.compare.data import in_words

# A legend names more only where two entries would else read the same.
MOST_SETTINGS = 3
# The options of these tables are understood without the table's name.
_UNNAMED_TABLES = ("train", "privacy", "partitioner")
_OF_UNIT = {
    "beat": "An epsilon per beat protects no patient.",
    "record": "An epsilon per record protects a patient with several records less.",
}
_OF_NOISE = {
    "local": "With local noise, each site adds all of its own.",
    "shared": "With shared noise, each site adds a share and trusts the others to add theirs.",
}
_OF_SCORES = {
    "exact": "Exact test scores are not covered by epsilon.",
    "noised": "The test scores of deployed runs carry noise.",
}


def curve_labels(curves: Sequence[Group]) -> list[str]:
    """From a row of each curve. A line without DP also says how else it differs from the private ones."""
    openings = [f"DP {group.unit}{_noise(group)}" if group.privacy else "No DP" for group in curves]
    return _labels(curves, openings, [group for group in curves if group.privacy])


def row_labels(groups: Sequence[Group]) -> list[str]:
    """By what differs. That none has differential privacy tells no row from another."""
    several = len({group.noise for group in groups if group.privacy}) > 1
    if len(groups) == 1:
        (only,) = groups
        return [" ".join([f"{only.settings.get('model.name', 'The run')}, {only.protection}", *only.marks])]
    told = any(group.privacy for group in groups)
    labels = _labels(
        groups, [(group.protection + _noise(group) * several) * told for group in groups], groups
    )
    return [label[:1].upper() + label[1:] or "Without those settings" for label in labels]


def epsilon_axis(groups: Sequence[Group]) -> str:
    units = sorted({group.privacy["unit"] for group in groups if group.privacy})
    return f"Epsilon per {' or '.join(units)} (delta {_deltas(groups)})"


def spread_note(groups: Sequence[Group]) -> str:
    fewest, most = (extreme(len(group.runs) for group in groups) for extreme in (min, max))
    if most == 1:
        return "Each point is one run, so no spread is shown."
    count = str(most) if fewest == most else f"{fewest} to {most}"
    return f"Points are means over {count} seeds, with one standard deviation to each side."


def privacy_notes(groups: Sequence[Group]) -> list[str]:
    """What an epsilon of these runs does not say."""
    private = [group for group in groups if group.privacy]
    units = sorted({group.privacy["unit"] for group in private if group.privacy})
    notes = [_OF_UNIT[unit] for unit in units if unit in _OF_UNIT]
    notes += ["Epsilons of different units cannot be compared."] * (len(units) > 1)
    notes += [note for kind, note in _OF_NOISE.items() if any(group.noise == kind for group in private)]
    notes += [note for kind, note in _OF_SCORES.items() if any(group.held_out == kind for group in private)]
    return notes + ["Each epsilon is for one run; choosing the settings is outside the guarantee."] * bool(
        private
    )


def small_print(groups: Sequence[Group], with_delta: bool) -> str:
    """All that a figure needs where it stands without its page."""
    simulated, private = {group.simulated for group in groups}, any(group.privacy for group in groups)
    sentences = [
        spread_note(groups),
        "Simulated ECGs say nothing about real patients." if True in simulated else None,
        "The same people are in training and test." if any(group.split_by_beat for group in groups) else None,
        f"Delta is {_deltas(groups)}." if private and with_delta else None,
        *privacy_notes(groups),
        next(filter(None, (group.caveat for group in groups)), None),
    ]
    return " ".join(filter(None, sentences))


def _noise(group: Group) -> str:
    return f", {group.noise} noise" if group.noise else ""


def _deltas(groups: Sequence[Group]) -> str:
    deltas = sorted({group.privacy["delta"] for group in groups if group.privacy})
    return " to ".join(map(in_words, deltas[:: max(1, len(deltas) - 1)]))


def _labels(groups: Sequence[Group], openings: Sequence[str], rivals: Sequence[Group]) -> list[str]:
    """A private row is set against the `rivals`, and any other against all."""
    settings = [
        differences(group.settings, [rival.settings for rival in (rivals if group.privacy else groups)])
        for group in groups
    ]
    labels = []
    for group, opening, own in zip(groups, openings, settings, strict=True):
        own.pop(NOISE, None)
        namesakes = [
            other.settings
            for other, theirs in zip(groups, openings, strict=True)
            if (theirs, other.marks) == (opening, group.marks)
        ]
        kept = _telling(own, namesakes)
        words = [opening, *(_setting(key, value) for key, value in own.items() if key in kept)]
        words += [f"{len(own) - len(kept)} more settings differ"] * (len(own) > len(kept))
        labels.append(" ".join([", ".join(filter(None, words)), *group.marks]).strip())
    return labels


def _telling(own: Mapping[str, Any], namesakes: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that set a row apart from its namesakes, then others while there is room, plugins first."""
    if len(own) <= MOST_SETTINGS + 1:  # To count one takes as much room as to name it.
        return list(own)
    keys, kept = sorted(own, key=lambda key: (not key.endswith(".name"), key != "model.name")), []
    for key in keys:
        if len(alike := [other for other in namesakes if other.get(key) == own[key]]) < len(namesakes):
            kept.append(key)
            namesakes = alike
    kept += [key for key in keys if key not in kept][: max(0, MOST_SETTINGS - len(kept))]
    return keys if len(kept) + 1 == len(keys) else kept


def _setting(key: str, value: Any) -> str:
    parts = key.removesuffix(".name").removesuffix(".enabled").split(".")
    words = parts[1:] if parts[0] in _UNNAMED_TABLES and parts[1:] else parts
    return f"{' '.join(words).replace('_', ' ')} {in_words(value)}"
