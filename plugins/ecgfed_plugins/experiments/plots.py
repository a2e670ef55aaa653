"""The picture of a comparison: quality, time and bytes for each group, and quality against epsilon."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ecgfed_plugins.experiments.comparison import Group

PANELS = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "seconds": "Seconds",
    "upload_megabytes": "MB uploaded",
}
INCHES_PER_ROW, CURVE_INCHES = 0.4, 3.6


def draw_comparison(groups: Sequence[Group]) -> Figure:
    private = any(group.privacy for group in groups)
    heights = [CURVE_INCHES] * private + [min(1.2 + INCHES_PER_ROW * len(groups), 100)]
    figure = Figure((11, sum(heights) + 0.4), layout="constrained")
    *upper, lower = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    colours = {variant: f"C{n % 10}" for n, variant in enumerate(dict.fromkeys(g.variant for g in groups))}
    for part in upper:
        curves = part.subplots(1, 2)
        for axes, key in zip(curves, PANELS, strict=False):
            _draw_curve(axes, groups, key, colours)
        part.legend(
            handles=curves[0].get_legend_handles_labels()[0],
            loc="outside lower center",
            ncols=2,
            frameon=False,
        )
    panels = lower.subplots(1, len(PANELS), sharey=True)
    for axes, (key, title) in zip(panels, PANELS.items(), strict=True):
        for row, (group, mean, deviation) in enumerate(zip(groups, *_spreads(groups, key), strict=True)):
            axes.errorbar(mean, row, xerr=deviation, fmt="o", capsize=3, color=colours[group.variant])
        axes.set(title=title, ylim=(len(groups) - 0.5, -0.5))
        axes.grid(alpha=0.3)
        if "accuracy" not in key:
            axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
    labels = ["\n".join([group.protection, *textwrap.wrap(group.variant, 60)]) for group in groups]
    panels[0].set_yticks(range(len(groups)), labels, fontsize=8, parse_math=False)
    simulated = sum(group.simulated for group in groups)
    origin = (
        ""
        if not simulated
        else " on simulated ECGs"
        if simulated == len(groups)
        else ", some on simulated ECGs"
    )
    figure.suptitle(f"Test results{origin}: mean and standard deviation over seeds")
    return figure


def _draw_curve(axes: Axes, groups: Sequence[Group], key: str, colours: dict[str, str]) -> None:
    curves: dict[tuple[str, str], dict[float, Group]] = defaultdict(dict)
    for group in groups:
        if privacy := group.privacy:
            unit = privacy["unit"] + ("" if privacy["guaranteed"] else " (no guarantee)")
            curves[group.variant, unit][privacy["epsilon"]] = group
        else:
            label = _plain(f"no DP {group.variant}")
            axes.axhline(
                _spreads([group], key)[0][0], color=colours[group.variant], linestyle=":", label=label
            )
    for (variant, unit), points in curves.items():
        style = "o-" if unit == "beat" else "s--"
        label = _plain(f"per {unit} {variant}")
        means, deviations = _spreads(list(points.values()), key)
        axes.errorbar(
            list(points), means, deviations, fmt=style, capsize=3, color=colours[variant], label=label
        )
    ticks = sorted({float(f"{epsilon:.2g}") for points in curves.values() for epsilon in points})
    units = " or ".join(sorted({unit for _, unit in curves}))
    axes.set(xscale="log", xlabel=f"Epsilon per {units}", ylabel=PANELS[key])
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.grid(alpha=0.3)


def _spreads(groups: Sequence[Group], key: str) -> np.ndarray:
    """Means and deviations, with NaN for what is undefined."""
    return np.array([group.spread(key) for group in groups], float).T


def _plain(text: str) -> str:
    return textwrap.fill(text, 70).replace("$", r"\$")
