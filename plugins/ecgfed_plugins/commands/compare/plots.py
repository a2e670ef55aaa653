"""The figures of one task's runs: quality against epsilon, then quality, time and bytes for each group."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ecgfed_plugins.commands.compare.comparison import Group, Section
from ecgfed_plugins.commands.compare.figures import CHANCE, by_chance
from ecgfed_plugins.commands.compare.wording import curve_labels, epsilon_axis, row_labels, small_print
from ecgfed_plugins.commands.report.drawing import (
    ACCENT,
    DISTINCT,
    INK,
    LINE,
    MUTED,
    framed,
    panel,
    pen,
    short,
)
from ecgfed_plugins.commands.report.scoring import Scoring

COSTS = {"seconds": "Seconds in rounds", "upload_megabytes": "MB uploaded"}
MOST_DOTS, MOST_TICKS, LETTERS_A_LINE = 24, 7, 50
LEVEL_DASHES = ((5, 2), (6, 1.5, 1, 1.5), (2.5, 2.5))


def draw_section(section: Section) -> Iterator[tuple[str, Figure, str]]:
    """Each figure between its name and its small print."""
    scoring = section.scoring
    if curved := on_curves(section):
        for key in quality_of(scoring):
            yield f"privacy_{key}", _draw_curves(curved, key, scoring), small_print(curved, with_delta=False)
    best = set(map(id, section.ranked[:MOST_DOTS]))
    dotted = [group for group in section.groups if id(group) in best]
    for key in (*quality_of(scoring), *COSTS):
        yield key, _draw_dots(dotted, key, scoring), small_print(dotted, with_delta=True)


def quality_of(scoring: Scoring) -> list[str]:
    """The scores to draw. The error of predicting the mean is drawn beside the model's."""
    return ["mae", "rmse"] if scoring.targets == "number" else scoring.headline


def curve_names(section: Section) -> list[str]:
    """The best first, and curves before level lines, which alone would show no trade-off."""
    return list(dict.fromkeys(map(_curve_name, sorted(section.ranked, key=lambda group: not group.privacy))))


def on_curves(section: Section) -> list[Group]:
    """The rows that are drawn against epsilon. The best without DP always has a place, as the reference."""
    if not any(group.privacy for group in section.groups):
        return []
    reference = [_curve_name(group) for group in section.ranked if not group.privacy][:1]
    names = list(dict.fromkeys([*reference, *curve_names(section)]))[:DISTINCT]
    return [group for group in section.groups if _curve_name(group) in names]


def _curve_name(group: Group) -> str:
    return f"{group.unit or 'no DP'} {group.shareable}".strip()


def _draw_curves(groups: Sequence[Group], key: str, scoring: Scoring) -> Figure:
    curves: dict[str, list[Group]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: not group.privacy):
        curves[_curve_name(group)].append(group)
    labels = map(_wrapped, curve_labels([members[0] for members in curves.values()]))
    axes, ticks, levels = panel(epsilon_axis(groups), scoring.axis(key, "Test")), set[float](), 0
    for number, (label, members) in enumerate(zip(labels, curves.values(), strict=True)):
        (means, deviations), style = _spreads(members, key), pen(number, marked=True)
        if epsilons := [group.privacy["epsilon"] for group in members if group.privacy]:
            ticks.update(float(f"{epsilon:.2g}") for epsilon in epsilons if epsilon)
            axes.errorbar(epsilons, means, deviations, capsize=2, fmt="none", color=style["color"], lw=0.9)
            # Dashes are left to the level lines. A lone point is hollow, as it often lies on a curve.
            lone = {"linestyle": "none", "markerfacecolor": "none", "markersize": 7}
            axes.plot(epsilons, means, label=label, **style | ({"linestyle": "-"} if epsilons[1:] else lone))
        else:
            dashes = LEVEL_DASHES[levels % len(LEVEL_DASHES)]
            _draw_level(axes, means[0], deviations[0], label, style["color"] if levels else INK, dashes)
            levels += 1
    if (chance := _chance(groups, key)) is not None:
        # Each run has its own test set, so the level is a mean too.
        _draw_level(axes, float(np.nanmean(chance)), np.nan, CHANCE[key], MUTED, (1, 1.6))
    shown = sorted(ticks)[:: -(-len(ticks) // MOST_TICKS) or 1]
    axes.set_xscale("log" if ticks else "linear")
    axes.set_xticks(shown, [f"{tick:g}" for tick in shown])
    axes.minorticks_off()
    axes.margins(y=0.08)
    axes.locator_params("y", nbins=9, steps=[1, 2, 5, 10])
    return framed(axes, height=2.2)


def _draw_level(
    axes: Axes, mean: float, deviation: float, label: str, colour: str, dashes: tuple[float, ...]
) -> None:
    axes.axhline(mean, label=label, color=colour, dashes=dashes, linewidth=1.1, zorder=1.8)
    axes.update_datalim([(1, mean)], updatex=False)
    if np.isfinite(deviation):
        axes.axhspan(mean - deviation, mean + deviation, color=colour, alpha=0.12, linewidth=0)


def _draw_dots(groups: Sequence[Group], key: str, scoring: Scoring) -> Figure:
    """Each label goes above its dot, which leaves the whole width to both."""
    labels = list(map(_wrapped, row_labels(groups)))
    places = np.cumsum([label.count("\n") * 0.85 + 1.9 for label in labels])
    axes, (means, deviations) = panel(COSTS.get(key) or scoring.axis(key, "Test")), _spreads(groups, key)
    axes.errorbar(means, places, xerr=deviations, fmt="o", capsize=2, color=ACCENT, clip_on=False)
    if (chance := _chance(groups, key)) is not None:
        axes.plot(chance, places, "x", color=MUTED, label=CHANCE[key])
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


def _chance(groups: Sequence[Group], key: str) -> np.ndarray | None:
    """Each row's score by chance, if any has one."""
    levels = _spreads(groups, by_chance(key))[0]
    return levels if np.isfinite(levels).any() else None


def _spreads(groups: Sequence[Group], key: str) -> np.ndarray:
    """Means and deviations, with NaN for what is undefined."""
    return np.array([group.spread(key) for group in groups], float).T


def _wrapped(text: str) -> str:
    """Broken after a comma where it can be, so that a setting stays with its value."""
    lines: list[str] = []
    for part in short(text, 4 * LETTERS_A_LINE).replace(", ", ",\n").splitlines():
        if lines and len(lines[-1]) + len(part) < LETTERS_A_LINE:
            lines[-1] += f" {part}"
        else:
            lines += textwrap.wrap(part, LETTERS_A_LINE)
    return "\n".join(lines)
