"""ECG paper, and a trace on it with an explainer's weights as heat.

Positions are in small boxes, which are square: 40 ms wide and 0.1 mV high.
"""

from collections.abc import Sequence
from math import ceil, floor

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from numpy.typing import NDArray

from ecgfed_core.contracts import STANDARD_LEADS, Floats

BOX_MS, BOX_MV, LARGE = 40, 0.1, 5
# A row reaches no further from its median, so that one artefact cannot shrink a page.
REACH_MV = 4.0
# In even shares: steps above the first are marked, and the colours end at the second.
THRESHOLD, HOTTEST = 2.0, 10.0
# Less heat than this has no colour to speak of, and drawing it is most of the work.
INVISIBLE = 0.25
HEAT_COLOURS = ("#fff3a000", "#ffdc3d", "#ffa51f", "#fb7030", "#f0445a", "#d62bb8")
HEAT = ScalarMappable(Normalize(0, HOTTEST), LinearSegmentedColormap.from_list("heat", HEAT_COLOURS))
MARK, INK, RULE, GRID, PAPER = "#1c5fb8", "#333333", "#9a6b6b", "#e9a9a9", "#fffafa"


def clinical_order(leads: Sequence[str]) -> list[int]:
    order = list(range(len(leads)))
    if set(leads) <= set(STANDARD_LEADS):
        order.sort(key=lambda lead: STANDARD_LEADS.index(leads[lead]))
    return order


def span_of(signals: Floats) -> tuple[int, int]:
    """A row's lowest and highest line, with room for the marks below and the lead's name above."""
    middle = np.median(signals)
    low, high = np.clip([signals.min(), signals.max()], middle - REACH_MV, middle + REACH_MV) / BOX_MV
    return LARGE * floor((low - 1.5) / LARGE), LARGE * ceil((high + 1.5) / LARGE)


def draw_grid(axes: Axes, weight: float = 1.0) -> None:
    """Within the axes' limits, whose top is 0."""
    (first, last), (bottom, _) = axes.get_xlim(), axes.get_ylim()
    axes.set_facecolor(PAPER)
    axes.tick_params(labelsize=8, length=2, color=GRID)
    axes.spines[:].set_color(GRID)
    for every, width in ((1, 0.25 * weight), (LARGE, 0.8 * weight)):
        axes.vlines(np.arange(ceil(first / every) * every, last, every), bottom, 0, GRID, lw=width, zorder=0)
        axes.hlines(np.arange(0, bottom, -every), first, last, GRID, lw=width, zorder=0)


def draw_trace(
    axes: Axes, x: NDArray[np.float64], y: Floats, shares: Floats, foot: float, weight: float = 1.0
) -> None:
    """`shares` are in even shares, and their marks lie just above `foot`."""
    points, heat = np.column_stack([x, y]), (shares[:-1] + shares[1:]) / 2
    # The hottest are drawn last, or their neighbours would cover them.
    order = heat.argsort()[np.count_nonzero(heat < INVISIBLE) :]
    segments = np.stack([points[:-1], points[1:]], 1)[order]
    colours = HEAT.to_rgba(heat[order])
    axes.add_collection(LineCollection(list(segments), colors=colours, lw=6 * weight, capstyle="round"))
    axes.plot(x, y, color="black", linewidth=weight)
    axes.fill_between(x, foot + 0.3, foot + 0.8, where=shares > THRESHOLD, color=MARK, gid="marks")
