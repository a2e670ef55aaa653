"""The reliability curve: how often a class is true, against the probability that the model gave it."""

from collections.abc import Mapping
from typing import Any

from ecgfed_plugins.commands.report.curves import MOST_NAMED
from ecgfed_plugins.commands.report.drawing import ACCENT, MUTED, Charts, framed, panel, pen, short


def draw_reliability(test: Mapping[str, Any]) -> Charts:
    curves = {name: own["curve"] for name, own in (test.get("reliability") or {}).items()}
    if not any(curves.values()):
        return
    axes = panel("Predicted probability", "Share that are cases")
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.6)
    for number, (name, points) in enumerate(curves.items()):
        style: dict[str, Any] = pen(number, marked=True) | {"label": short(name), "markersize": 3}
        if len(curves) > MOST_NAMED:
            style = {"color": ACCENT, "alpha": 0.35, "linewidth": 0.8}
        if points:
            axes.plot(*([point[key] for point in points] for key in ("predicted", "observed")), **style)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    yield "reliability", framed(axes, height=2.4)
