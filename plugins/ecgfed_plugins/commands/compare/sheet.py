"""A comparison as a CSV file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ecgfed_core import write_csv
from ecgfed_plugins.commands.compare.comparison import BASELINES, COSTS, Section
from ecgfed_plugins.commands.report.scoring import Scoring
from ecgfed_plugins.shared.scores.tally import OVERALL_SCORES

_PRIVACY = ("epsilon", "unit", "delta", "guaranteed")


def write_sheet(path: Path, sections: Sequence[Section]) -> None:
    """Each section has columns of its own. Where two have a score of one name, both carry their task's."""
    columns = [(section, key) for section in sections for key in _keys(section.scoring)]
    uses = Counter(key for _, key in columns)
    names = [f"{section.scoring.name}: {key}" if uses[key] > 1 else key for section, key in columns]
    heading = ["settings", "epsilon", "epsilon_unit", "delta", "guaranteed", "simulated_data", "seeds"]
    heading += [name for figure in (*names, *COSTS) for name in (figure, f"{figure}_sd")]
    rows = [
        [
            group.variant,
            *((group.privacy or {}).get(key) for key in _PRIVACY),
            group.simulated,
            " ".join(map(str, group.seeds)),
            *(
                value
                for own, key in columns
                for value in (group.spread(key) if own is section else [None] * 2)
            ),
            *(value for key in COSTS for value in group.spread(key)),
            group.caveat,
            section.scoring.name,
            *(value for kind in BASELINES for value in group.spread(kind)),
        ]
        for section in sections
        for group in section.groups
    ]
    heading += ["epsilon_caveat", "task", *(name for kind in BASELINES for name in (kind, f"{kind}_sd"))]
    write_csv(path, [heading, *rows])


def _keys(scoring: Scoring) -> list[str]:
    """Programs may read a single-label run's columns by their place."""
    first = OVERALL_SCORES if scoring.targets == "class" else ()
    return list(dict.fromkeys([*first, *scoring.titles]))
