"""ROC and precision-recall curves, one for each output."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ecgfed_core import figure
from ecgfed_plugins.commands.report.drawing import ACCENT, DISTINCT, MUTED, Charts, framed, panel, pen, short
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts

MOST_POINTS, MOST_NAMED = 6000, 2 * DISTINCT


def draw_curves(names: Sequence[str], histograms: Sequence[ScoreCounts], recall: str = "Recall") -> Charts:
    if len(names) != len(histograms) or not any(column.roc() for column in histograms):
        return
    roc, precise = panel("False-positive rate", recall), panel(recall, "Precision")
    roc.plot([0, 1], [0, 1], color=MUTED, linewidth=0.6)
    for number, (name, column) in enumerate(zip(names, histograms, strict=True)):
        if not ((rates := column.roc()) and (shares := column.precision_recall())):
            continue
        for axes, (x, y), area, steps in [
            (roc, rates, column.auroc(), "default"),
            (precise, shares[::-1], column.average_precision(), "steps-pre"),
        ]:
            style: dict[str, Any] = pen(number) | {"label": f"{short(name)} ({figure(area)})"}
            if len(names) > MOST_NAMED:
                style = {"color": ACCENT, "alpha": 0.35, "linewidth": 0.8}
            axes.plot(*_thinned(x, y, MOST_POINTS // len(names)), drawstyle=steps, **style)
    for name, axes in [("roc", roc), ("precision_recall", precise)]:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        yield name, framed(axes, height=2.4)


def _thinned(x: np.ndarray, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """About `most` points at most, evenly along the curve. Both ends of a long step stay."""
    travelled = np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()]
    moves = np.diff(np.rint(travelled / travelled[-1] * most / 2)) > 0
    kept = np.r_[True, moves] | np.r_[moves, True] | (len(x) <= most)
    return x[kept], y[kept]
