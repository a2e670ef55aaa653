"""The page of a comparison: quality against epsilon, then quality, time and bytes for each group."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ecgfed_core import write_file
from ecgfed_plugins.commands.compare.comparison import Group, footnotes
from ecgfed_plugins.commands.report.drawing import ACCENT, DISTINCT, LINE, Charts, framed, panel, pen, short
from ecgfed_plugins.commands.report.page import rendered, write_page
from ecgfed_plugins.shared.scores.tally import SCORES

COSTS = {"seconds": "Seconds in rounds", "upload_megabytes": "MB uploaded"}
QUALITY = {key: SCORES[key] for key in ("balanced_accuracy", "accuracy")}
MOST_ROWS, MOST_DOTS, MOST_TICKS, LETTERS_A_LINE = 1000, 24, 7, 50


def write_comparison(groups: Sequence[Group], page: Path, picture: Path, files: Path | None) -> None:
    """`picture` gets the page's first figure."""
    ranked = sorted(groups, key=lambda group: -(group.spread("balanced_accuracy")[0] or 0))
    # Curves come before level lines, which alone would show no trade-off.
    settings = list(dict.fromkeys(map(_curve_name, sorted(ranked, key=lambda group: not group.privacy))))
    best = set(map(id, ranked[:MOST_DOTS]))

    def charts() -> Charts:
        if any(group.privacy for group in groups):
            drawn = [group for group in groups if _curve_name(group) in settings[:DISTINCT]]
            yield from ((f"privacy_{key}", _draw_curves(drawn, key)) for key in QUALITY)
        for key, title in (QUALITY | COSTS).items():
            yield key, _draw_dots([group for group in groups if id(group) in best], key, title)

    runs = [run for group in groups for run in group.runs]
    notes, marks = footnotes([group.notes for group in groups[:MOST_ROWS]])
    simulated = {group.simulated for group in groups}
    facts = {
        "simulated": True in simulated,
        "mixed": len(simulated) > 1,
        "groups": groups,
        "runs": len(runs),
        "void": any(run["privacy"] and not run["privacy"]["guaranteed"] for run in runs),
        "by_beat": any(run["split"] == "beat" for run in runs),
        "notes": notes,
        "marks": marks,
        "shared": [
            f"{key} = {json.dumps(value, ensure_ascii=False)}"
            for key, value in groups[0].settings.items()
            if all(group.settings.get(key) == value for group in groups)
        ],
        "columns": SCORES | COSTS,
        "panels": QUALITY | COSTS,
        "most_rows": MOST_ROWS,
        "most_dots": MOST_DOTS,
        "most_curves": DISTINCT,
        "cut_curves": len(settings) > DISTINCT,
    }
    # Every figure names epsilons, on its axis or in its labels.
    names = [*QUALITY, *COSTS, *(f"privacy_{key}" for key in QUALITY)]
    caveats = dict.fromkeys(names, next(filter(None, (group.caveat for group in groups)), None))
    mark = "Simulated data" if all(simulated) else ""
    drawn = write_page(page, "compare.html", charts(), files, facts, mark, caveats)
    write_file(picture, rendered(next(iter(drawn.values())), "png"))


def _curve_name(group: Group) -> str:
    return f"{group.unit or 'no DP'} {group.shareable}".strip()


def _draw_curves(groups: Sequence[Group], key: str) -> Figure:
    curves: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        curves[_curve_name(group)].append(group)
    units = sorted({group.privacy["unit"] for group in groups if group.privacy})
    axes, ticks = panel(f"Epsilon per {' or '.join(units)}", QUALITY[key]), set[float]()
    for number, (name, members) in enumerate(curves.items()):
        means, deviations = _spreads(members, key)
        if epsilons := [group.privacy["epsilon"] for group in members if group.privacy]:
            ticks.update(float(f"{epsilon:.2g}") for epsilon in epsilons if epsilon)
            axes.errorbar(epsilons, means, deviations, capsize=2, fmt="none", color=pen(number)["color"])
            axes.plot(epsilons, means, label=_wrapped(name), **pen(number, marked=True))
        else:
            axes.axhline(means[0], label=_wrapped(name), **pen(number))
    shown = sorted(ticks)[:: -(-len(ticks) // MOST_TICKS) or 1]
    axes.set_xscale("log" if ticks else "linear")
    axes.set_xticks(shown, [f"{tick:g}" for tick in shown])
    axes.minorticks_off()
    return framed(axes, height=2.2)


def _draw_dots(groups: Sequence[Group], key: str, title: str) -> Figure:
    """Each label goes above its dot, which leaves the whole width to both."""
    labels = [_wrapped(f"{group.protection} {group.shareable}") for group in groups]
    places = np.cumsum([label.count("\n") * 0.85 + 1.9 for label in labels])
    axes, (means, deviations) = panel(title), _spreads(groups, key)
    axes.errorbar(means, places, xerr=deviations, fmt="o", capsize=2, color=ACCENT, clip_on=False)
    for label, place in zip(labels, places, strict=True):
        axes.text(0.01, place - 0.35, label, va="bottom", size=8, transform=axes.get_yaxis_transform())
    axes.set_yticks(places, [])
    axes.set(ylim=(places[-1] + 0.6, 0), xlim=(0, 1 if key in QUALITY else axes.get_xlim()[1] * 1.05))
    axes.spines["left"].set_visible(False)
    return framed(axes, height=LINE * (places[-1] + 0.6), left=0.14)


def _spreads(groups: Sequence[Group], key: str) -> np.ndarray:
    """Means and deviations, with NaN for what is undefined."""
    return np.array([group.spread(key) for group in groups], float).T


def _wrapped(text: str) -> str:
    return textwrap.fill(short(text, 4 * LETTERS_A_LINE), LETTERS_A_LINE)
