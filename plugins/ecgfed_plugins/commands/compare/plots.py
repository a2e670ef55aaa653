"""The figures of one task's runs: quality against epsilon, then quality, time and bytes for each group."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ecgfed_plugins.commands.compare.comparison import Group, Section
from ecgfed_plugins.commands.report.drawing import (
    ACCENT,
    DISTINCT,
    INK,
    LINE,
    Charts,
    framed,
    panel,
    pen,
    short,
)
from ecgfed_plugins.commands.report.scoring import OF_MEAN, Scoring

COSTS = {"seconds": "Seconds in rounds", "upload_megabytes": "MB uploaded"}
MOST_DOTS, MOST_TICKS, LETTERS_A_LINE = 24, 7, 50


def draw_section(section: Section) -> Charts:
    scoring, groups = section.scoring, section.groups
    if any(group.privacy for group in groups):
        names = curve_names(section)[:DISTINCT]
        drawn = [group for group in groups if _curve_name(group) in names]
        yield from ((f"privacy_{key}", _draw_curves(drawn, key, scoring)) for key in quality_of(scoring))
    best = set(map(id, section.ranked[:MOST_DOTS]))
    for key in (*quality_of(scoring), *COSTS):
        yield key, _draw_dots([group for group in groups if id(group) in best], key, scoring)


def quality_of(scoring: Scoring) -> list[str]:
    """The scores to draw. The error of predicting the mean is drawn beside the model's."""
    return ["mae", "rmse"] if scoring.targets == "number" else scoring.headline


def curve_names(section: Section) -> list[str]:
    """The best first, and curves before level lines, which alone would show no trade-off."""
    return list(dict.fromkeys(map(_curve_name, sorted(section.ranked, key=lambda group: not group.privacy))))


def _curve_name(group: Group) -> str:
    return f"{group.unit or 'no DP'} {group.shareable}".strip()


def _draw_curves(groups: Sequence[Group], key: str, scoring: Scoring) -> Figure:
    curves: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        curves[_curve_name(group)].append(group)
    units = sorted({group.privacy["unit"] for group in groups if group.privacy})
    axes, ticks = panel(f"Epsilon per {' or '.join(units)}", scoring.axis(key)), set[float]()
    for number, (name, members) in enumerate(curves.items()):
        means, deviations = _spreads(members, key)
        if epsilons := [group.privacy["epsilon"] for group in members if group.privacy]:
            ticks.update(float(f"{epsilon:.2g}") for epsilon in epsilons if epsilon)
            axes.errorbar(epsilons, means, deviations, capsize=2, fmt="none", color=pen(number)["color"])
            axes.plot(epsilons, means, label=_wrapped(name), **pen(number, marked=True))
        else:
            axes.axhline(means[0], label=_wrapped(name), **pen(number))
    if _has_a_mean_to_beat(key, scoring) and np.isfinite(levels := _spreads(groups, OF_MEAN)[0]).any():
        # Each run has the mean of its own test set.
        band = np.nanmin(levels), np.nanmax(levels)
        axes.axhspan(*band, facecolor="#e6e9ed", edgecolor=INK, linewidth=0.6, label="predicting the mean")
        axes.use_sticky_edges = False
    shown = sorted(ticks)[:: -(-len(ticks) // MOST_TICKS) or 1]
    axes.set_xscale("log" if ticks else "linear")
    axes.set_xticks(shown, [f"{tick:g}" for tick in shown])
    axes.minorticks_off()
    return framed(axes, height=2.2)


def _draw_dots(groups: Sequence[Group], key: str, scoring: Scoring) -> Figure:
    """Each label goes above its dot, which leaves the whole width to both."""
    labels = [_wrapped(f"{group.protection} {group.shareable}") for group in groups]
    places = np.cumsum([label.count("\n") * 0.85 + 1.9 for label in labels])
    axes, (means, deviations) = panel(COSTS.get(key) or scoring.axis(key)), _spreads(groups, key)
    axes.errorbar(means, places, xerr=deviations, fmt="o", capsize=2, color=ACCENT, clip_on=False)
    if _has_a_mean_to_beat(key, scoring):
        axes.plot(_spreads(groups, OF_MEAN)[0], places, "x", color=INK, label="predicting the mean")
    for label, place in zip(labels, places, strict=True):
        axes.text(0.01, place - 0.35, label, va="bottom", size=8, transform=axes.get_yaxis_transform())
    axes.set_yticks(places, [])
    axes.set_ylim(places[-1] + 0.6, 0)
    if key in COSTS or scoring.targets == "number":
        axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
    elif scoring.are_fractions:
        axes.set_xlim(0, 1)
    axes.spines["left"].set_visible(False)
    return framed(axes, height=LINE * (places[-1] + 0.6), left=0.14)


def _has_a_mean_to_beat(key: str, scoring: Scoring) -> bool:
    return scoring.targets == "number" and key == "mae"


def _spreads(groups: Sequence[Group], key: str) -> np.ndarray:
    """Means and deviations, with NaN for what is undefined."""
    return np.array([group.spread(key) for group in groups], float).T


def _wrapped(text: str) -> str:
    return textwrap.fill(short(text, 4 * LETTERS_A_LINE), LETTERS_A_LINE)
