"""A comparison as a CSV file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ecgfed_core import write_csv
from ecgfed_plugins.commands.compare.comparison import BASELINES, COSTS, Group, Section
from ecgfed_plugins.commands.compare.figures import by_chance, class_figures
from ecgfed_plugins.commands.report.scoring import Scoring
from ecgfed_plugins.shared.scores.tally import OVERALL_SCORES

_PRIVACY = {"epsilon": "epsilon", "epsilon_unit": "unit", "delta": "delta", "guaranteed": "guaranteed"}


def write_sheet(path: Path, sections: Sequence[Section]) -> None:
    """Each task has columns of its own. Where two have a score of one name, both carry the task's."""
    scorings = [section.scoring for section in sections]
    distinct = [scoring for place, scoring in enumerate(scorings) if scoring not in scorings[:place]]
    uses = Counter(key for scoring in distinct for key in _keys(scoring))
    scores = [
        {f"{section.scoring.name}: {key}" if uses[key] > 1 else key: key for key in _keys(section.scoring)}
        for section in sections
    ]
    empty = dict.fromkeys(column for own in scores for name in own for column in (name, f"{name}_sd"))
    rows = [
        _settings(group) | empty | _spreads(group, own) | _further(group, section.scoring)
        for section, own in zip(sections, scores, strict=True)
        for group in section.groups
    ]
    heading = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(path, [heading, *([row.get(column) for column in heading] for row in rows)])


def _keys(scoring: Scoring) -> list[str]:
    """Programs may read a single-label run's columns by their place."""
    first = OVERALL_SCORES if scoring.targets == "class" else ()
    return list(dict.fromkeys([*first, *scoring.titles]))


def _settings(group: Group) -> dict[str, Any]:
    return {
        "settings": group.variant,
        **{name: (group.privacy or {}).get(key) for name, key in _PRIVACY.items()},
        "simulated_data": group.simulated,
        "seeds": " ".join(map(str, group.seeds)),
    }


def _further(group: Group, scoring: Scoring) -> dict[str, Any]:
    """The columns of classes come last, since their number varies."""
    return {
        **_spreads(group, {key: key for key in COSTS}),
        "epsilon_caveat": group.caveat,
        "task": scoring.name,
        **_spreads(group, {kind: kind for kind in BASELINES}),
        "noise": group.noise,
        "held_out": group.held_out,
        "chance": group.spread(by_chance(scoring.leading))[0],
        **_spreads(group, {key: key for run in group.runs for key in class_figures(run)}),
    }


def _spreads(group: Group, figures: Mapping[str, str]) -> dict[str, float | None]:
    """A column for the mean of each figure under its name, and one for the standard deviation."""
    return {
        column: value
        for name, figure in figures.items()
        for column, value in zip((name, f"{name}_sd"), group.spread(figure), strict=True)
    }
