"""The page of a comparison: for each task a table, quality against epsilon, then quality, time and bytes."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecgfed_core import write_file
from ecgfed_plugins.commands.compare.comparison import Section, footnotes
from ecgfed_plugins.commands.compare.plots import (
    COSTS,
    MOST_DOTS,
    curve_names,
    draw_section,
    on_curves,
    quality_of,
)
from ecgfed_plugins.commands.compare.wording import privacy_notes, row_labels, spread_note
from ecgfed_plugins.commands.report.drawing import DISTINCT, MUTED, Charts, short
from ecgfed_plugins.commands.report.page import beyond_the_notice, rendered, write_page

MOST_ROWS = 1000


def write_comparison(sections: Sequence[Section], page: Path, picture: Path, files: Path | None) -> None:
    """`picture` gets the page's first figure."""
    prefixes, caveats = _prefixes(sections), dict[str, str | None]()

    def charts() -> Charts:
        for section, prefix in zip(sections, prefixes, strict=True):
            for name, chart, small_print in draw_section(section):
                if prefix:  # A figure may be copied out of its page.
                    chart.text(0.03, 0.995, short(section.name, 44), va="top", size=7, color=MUTED)
                caveats[prefix + name] = small_print
                yield prefix + name, chart

    groups = [group for section in sections for group in section.groups]
    runs, simulated = [run for group in groups for run in group.runs], {group.simulated for group in groups}
    facts = {
        "simulated": True in simulated,
        "mixed": len(simulated) > 1,
        "runs": len(runs),
        "private": any(run["privacy"] for run in runs),
        "void": any(run["privacy"] and not run["privacy"]["guaranteed"] for run in runs),
        "by_beat": any(group.split_by_beat for group in groups),
        "sections": [
            _facts(section) | {"prefix": prefix} for section, prefix in zip(sections, prefixes, strict=True)
        ],
        "most_rows": MOST_ROWS,
        "most_dots": MOST_DOTS,
        "most_curves": DISTINCT,
    }
    mark = "Simulated data" if all(simulated) else ""
    drawn = write_page(page, "compare.html", charts(), files, facts, mark, caveats)
    write_file(picture, rendered(next(iter(drawn.values())), "png"))


def _prefixes(sections: Sequence[Section]) -> list[str]:
    """What sets apart the names of each section's figures, if there are several."""
    names = ["_".join(re.findall(r"[a-z0-9]+", section.name.lower()))[:60] for section in sections]
    numbered = [name if names.count(name) == 1 else f"{name}_{n}" for n, name in enumerate(names, 1)]
    return [f"{name}_" for name in numbered] if sections[1:] else [""]


def _facts(section: Section) -> dict[str, Any]:
    scoring, groups, curved = section.scoring, section.groups, on_curves(section)
    leading = {key: key.capitalize() for key in (scoring.leading, *section.baselines)}
    notes, marks = footnotes([beyond_the_notice(group.notes) for group in groups[:MOST_ROWS]])
    return {
        "notes": notes,
        "marks": marks,
        "scoring": scoring,
        "name": section.name,
        "groups": groups,
        "labels": row_labels(groups[:MOST_ROWS]),
        "columns": {**leading, **scoring.titles, **COSTS},
        "quality": {key: scoring.titles[key] for key in quality_of(scoring)},
        "costs": COSTS,
        "cut_curves": len(curve_names(section)) > DISTINCT,
        "curve_notes": [spread_note(curved), *privacy_notes(curved)] if curved else [],
        "shared": [
            f"{key} = {json.dumps(value, ensure_ascii=False)}"
            for key, value in groups[0].settings.items()
            if value not in ({}, []) and all(group.settings.get(key) == value for group in groups)
        ],
    }
