"""A table of shares as shaded cells."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ecgfed_plugins.commands.report.drawing import INK, MUTED, WIDTH, folded, framed, short, width_of

MOST_TICKS, MOST_NUMBERED_ROWS, MOST_FOLDED = 16, 12, 7


def as_text(counts: np.ndarray) -> list[list[str]]:
    return [[f"{count:,.0f}" for count in row] for row in counts.tolist()]


def draw_heatmap(
    axes: Axes,
    shares: np.ndarray,
    texts: Sequence[Sequence[str]],
    rows: Sequence[str],
    columns: Sequence[str],
    key: str,
    blank: str = "",
) -> Figure:
    """With `texts` in the cells if they fit, and else a colour bar. A NaN is hatched, and means `blank`."""
    darkest = min(1, 2 * np.nan_to_num(shares).max()) or 1
    mesh = axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=darkest, rasterized=shares.size > 400)
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0), frame_on=False)
    axes.grid(False)
    longest = []
    for axis, names in [(axes.yaxis, rows), (axes.xaxis, columns)]:
        places = range(0, len(names), -(-len(names) // MOST_TICKS))
        labels = [
            folded(names[place]) if len(names) <= MOST_FOLDED else short(names[place], 14) for place in places
        ]
        axis.set_ticks([place + 0.5 for place in places], labels)
        longest.append(width_of(labels))
    left = longest[0] + (0.36 if axes.get_ylabel() else 0.16)
    room = (WIDTH - left - 0.14) / len(columns)
    if upright := longest[1] > room:
        axes.tick_params("x", labelrotation=90)
    below = 0.42 + (longest[1] if upright else 0.14 * any("\n" in label for label in labels))
    lines = [text.splitlines() or [""] for row in texts for text in row]
    height = min(max(2.4, 0.15 * max(map(len, lines)) * len(rows)), 0.2 + 0.44 * len(rows))
    widest = width_of(text for row in texts for text in row)
    if len(rows) <= MOST_NUMBERED_ROWS and widest <= room and room > 0.2:
        for (row, column), share in np.ndenumerate(shares):
            colour = MUTED if np.isnan(share) else "white" if share > 0.6 * darkest else INK
            axes.text(column + 0.5, row + 0.5, texts[row][column], ha="center", va="center", color=colour)
        return framed(axes, height, left, below)
    if np.isnan(shares).any():
        # Beneath the cells, so that it shows through the blank ones alone.
        axes.axvspan(0, len(columns), hatch="/////", fill=False, color=MUTED, lw=0, zorder=0, label=blank)
    chart = framed(axes, min(height, 2.4), left, below, right=0.82)
    chart.colorbar(mesh, axes.inset_axes((1.03, 0, 0.04, 1)), label=key)
    return chart
