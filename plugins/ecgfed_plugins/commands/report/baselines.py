"""Each site's score alone, federated and pooled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ecgfed_plugins.commands.report.drawing import LETTER, MUTED, Charts, framed, panel, pen, short

MOST_SITES = 24


def draw_baselines(rows: Mapping[str, Mapping[str, Any]]) -> Charts:
    """The first sites, and the last row, which is of them all."""
    names = [*list(rows)[:-1][:MOST_SITES], list(rows)[-1]]
    axes, labels = panel("Balanced accuracy"), [short(name, 14) for name in names]
    for number, kind in enumerate(("federated", "alone", "pooled")):
        scores = [(rows[name][kind] or {}).get("balanced_accuracy") for name in names]
        style: dict[str, Any] = pen(number, marked=True) | {"linestyle": "none", "markersize": 5}
        places = np.arange(len(names)) + (0, -0.22, 0.22)[number]
        axes.plot(np.array(scores, float), places, label=kind.capitalize(), **style)
    axes.axhline(len(names) - 1.5, color=MUTED, linewidth=0.6)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    yield "baselines", framed(axes, 0.2 + 0.3 * len(names), LETTER * max(map(len, labels)) + 0.16)
