"""Figures by class: who holds which, what is taken for what, ROC and precision-recall."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ecgfed_core import figure
from ecgfed_plugins.commands.report.drawing import (
    ACCENT,
    DISTINCT,
    INK,
    LETTER,
    MUTED,
    WIDTH,
    Charts,
    framed,
    panel,
    pen,
    short,
)
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts

MOST_TICKS, MOST_NUMBERED_ROWS, MOST_POINTS = 16, 12, 6000


def draw_holdings(held: Mapping[str, Sequence[float]], classes: Sequence[str]) -> Figure:
    counts = np.array(list(held.values()), float).clip(0)
    shares = counts / counts.sum(0).clip(1e-9)
    return _draw_grid(panel("Class"), counts, shares, list(held), classes, "Share of the class")


def draw_scores(test: Mapping[str, Any], classes: Sequence[str], histograms: Sequence[ScoreCounts]) -> Charts:
    counts = np.array(test["confusion"], float)
    if not counts.any():
        return
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes = panel("Predicted class", "True class")
    yield "confusion", _draw_grid(axes, counts, shares, classes, classes, "Share of the true class")
    if not any(column.roc() for column in histograms):
        return
    roc, precise = panel("False-positive rate", "Recall"), panel("Recall", "Precision")
    roc.plot([0, 1], [0, 1], color=MUTED, linewidth=0.6)
    for label, (name, column) in enumerate(zip(classes, histograms, strict=True)):
        if not ((rates := column.roc()) and (shares := column.precision_recall())):
            continue
        for axes, (x, y), area, steps in [
            (roc, rates, test["per_class"][name]["auroc"], "default"),
            (precise, shares[::-1], column.average_precision(), "steps-pre"),
        ]:
            style: dict[str, Any] = pen(label) | {"label": f"{short(name)} ({figure(area)})"}
            if len(classes) > DISTINCT:
                style = {"color": ACCENT, "alpha": 0.35, "linewidth": 0.8}
            axes.plot(*_thinned(x, y, MOST_POINTS // len(classes)), drawstyle=steps, **style)
    for name, axes in [("roc", roc), ("precision_recall", precise)]:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        yield name, framed(axes, height=2.4)


def _thinned(x: np.ndarray, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """About `most` points at most, evenly along the curve. Both ends of a long step stay."""
    travelled = np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()]
    moves = np.diff(np.rint(travelled / travelled[-1] * most / 2)) > 0
    kept = np.r_[True, moves] | np.r_[moves, True] | (len(x) <= most)
    return x[kept], y[kept]


def _draw_grid(
    axes: Axes, counts: np.ndarray, shares: np.ndarray, rows: Sequence[str], columns: Sequence[str], key: str
) -> Figure:
    darkest = min(1, 2 * shares.max()) or 1
    mesh = axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=darkest, rasterized=shares.size > 400)
    axes.set(ylim=(len(rows), 0), frame_on=False)
    axes.grid(False)
    longest = []
    for axis, names in [(axes.yaxis, rows), (axes.xaxis, columns)]:
        places = range(0, len(names), -(-len(names) // MOST_TICKS))
        labels = [short(names[place], 14) for place in places]
        axis.set_ticks([place + 0.5 for place in places], labels)
        longest.append(LETTER * max(map(len, labels)))
    left = longest[0] + (0.36 if axes.get_ylabel() else 0.16)
    room = (WIDTH - left - 0.14) / len(columns)
    if upright := longest[1] > room:
        axes.tick_params("x", labelrotation=90)
    below = 0.42 + upright * longest[1]
    height = min(2.4, 0.2 + 0.44 * len(rows))
    if len(rows) <= MOST_NUMBERED_ROWS and LETTER * len(f"{counts.max():,.0f}") <= room and room > 0.2:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 * darkest else INK
            axes.text(column + 0.5, row + 0.5, f"{count:,.0f}", ha="center", va="center", color=colour)
        return framed(axes, height, left, below)
    chart = framed(axes, height, left, below, right=0.82)
    chart.colorbar(mesh, axes.inset_axes((1.03, 0, 0.04, 1)), label=key)
    return chart
