"""Figures by round: learning, privacy spent, bytes and time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ecgfed_core.contracts import EVERYONE
from ecgfed_plugins.commands.report.drawing import ACCENT, DISTINCT, INK, Charts, framed, panel, pen, short
from ecgfed_plugins.commands.report.history import History
from ecgfed_plugins.commands.report.scoring import Scoring

MOST_MARKS = 300
_CURVES = {
    "loss": ("train_loss", "Training loss"),
    "skill": ("skill", "Skill of the global model"),
}


def draw_rounds(history: History, scoring: Scoring, privacy: Mapping[str, Any] | None) -> Charts:
    curves = history.curves
    wanted = {"validation": ("validation", scoring.axis(history.tracked, "Validation")), **_CURVES}
    if privacy:
        void = "" if privacy["guaranteed"] else " (no guarantee)"
        wanted["epsilon"] = ("epsilon", f"Epsilon per {privacy['unit']}{void}")
    for name, (column, label) in wanted.items():
        if curves[column].notna().any(axis=None):
            axes = _by_round(curves, label)
            _draw_sites(axes, curves[column], curves["suspended"] > 0)
            if name in ("loss", "epsilon"):
                axes.set_ylim(0, axes.get_ylim()[1] * 1.04)
            yield name, framed(axes)
    totals = curves.xs(EVERYONE, axis=1, level="site")
    for name, label, lines in [
        (
            "bytes",
            "MB in a round",
            {"to the server": totals.bytes_up / 1e6, "to the sites": totals.bytes_down / 1e6},
        ),
        ("time", "Seconds in a round", {"": totals.seconds}),
    ]:
        axes = _by_round(curves, label)
        for number, (key, line) in enumerate(lines.items()):
            _draw_line(axes, line, label=key, **pen(number))
        axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
        yield name, framed(axes, height=1.5)


def _by_round(curves: pd.DataFrame, label: str) -> Axes:
    axes = panel("Round", label)
    axes.locator_params("x", integer=True, steps=[1, 2, 5, 10])
    last = curves.index[-1]
    axes.set_xlim(0, max(last * 1.03, last + 0.3))
    return axes


def _draw_sites(axes: Axes, values: pd.DataFrame, suspended: pd.DataFrame) -> None:
    sites = values.drop(columns=EVERYONE)
    if sites.shape[1] <= DISTINCT:
        for number, (site, line) in enumerate(sites.items()):
            _draw_line(axes, line, label=short(site), **pen(number))
    else:
        known = sites.dropna(how="all")
        low, high = known.min(axis=1), known.max(axis=1)
        label = f"range of {sites.shape[1]:,} sites"
        axes.fill_between(known.index, low, high, color=ACCENT, alpha=0.18, label=label)
        _draw_line(axes, known.median(axis=1), label="median", color=ACCENT)
    if sites.shape[1] > 1:
        _draw_line(axes, values[EVERYONE], label="all sites", color=INK, linewidth=1.8)
    rows, columns = np.nonzero(suspended.to_numpy() & values.notna().to_numpy())
    if len(rows):
        some = np.linspace(0, len(rows) - 1, min(len(rows), MOST_MARKS)).astype(int)
        heights = values.to_numpy()[rows[some], columns[some]]
        axes.plot(values.index[rows[some]], heights, "x", color=INK, markersize=5, label="suspended")


def _draw_line(axes: Axes, line: pd.Series, **style: Any) -> None:
    if len(line := line.dropna()):
        style["marker"] = "o" if len(line) == 1 else ""
        axes.plot(line.index.to_numpy(), line.to_numpy(), **style)
