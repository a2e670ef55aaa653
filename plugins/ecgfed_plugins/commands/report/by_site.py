"""Each site's score under several models, such as alone, federated and pooled."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ecgfed_plugins.commands.report.drawing import MUTED, folded, framed, panel, pen, width_of

MOST_SITES = 24
# A model has one colour in every figure.
_PENS = ("federated", "alone", "pooled", "predicting the mean")


def draw_by_site(rows: Mapping[str, Mapping[str, float | None]], title: str, from_zero: bool) -> Figure:
    """The first sites, and the last row, which is of them all."""
    names = [*list(rows)[:-1][:MOST_SITES], list(rows)[-1]]
    axes, labels, models = panel(title), [folded(name) for name in names], list(rows[names[-1]])
    for number, model in enumerate(models):
        style: dict[str, Any] = pen(_PENS.index(model), marked=True) | {"linestyle": "none", "markersize": 5}
        places = np.arange(len(names)) + (number - (len(models) - 1) / 2) * 0.66 / len(models)
        scores = np.array([rows[name][model] for name in names], float)
        axes.plot(scores, places, label=model.capitalize(), clip_on=False, **style)
    # Lines go between the sites, so that each marker lies in its own site's band.
    axes.set_yticks(np.arange(len(names) - 1) + 0.5, minor=True)
    axes.grid(False, axis="y")
    axes.grid(True, axis="y", which="minor")
    axes.tick_params(which="minor", length=0)
    axes.axhline(len(names) - 1.5, color=MUTED, linewidth=0.6)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    if from_zero:
        axes.set_xlim(0, axes.get_xlim()[1] * 1.03)
    height = 0.2 + max(0.3, 0.1 * len(models)) * len(names)
    return framed(axes, height, width_of(labels) + 0.16)
