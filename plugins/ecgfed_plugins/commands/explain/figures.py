"""Beats on ECG paper, with an explainer's weights as heat on the trace.

Positions are in small boxes, which are square: 40 ms wide and 0.1 mV high.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from math import ceil, floor

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ecgfed_core.contracts import STANDARD_LEADS, Floats, Shape
from ecgfed_plugins.commands.explain.measures import REGIONS, milliseconds, tells_leads_apart

BOX_MS, BOX_MV, LARGE = 40, 0.1, 5
# A row reaches no further from its median, so that one artefact cannot shrink a page.
REACH_MV = 4.0
# In even shares: steps above the first are marked, and the colours end at the second.
THRESHOLD, HOTTEST = 2.0, 10.0
HEAT = ScalarMappable(
    Normalize(0, HOTTEST),
    LinearSegmentedColormap.from_list(
        "heat", ["#fff3a000", "#ffdc3d", "#ffa51f", "#fb7030", "#f0445a", "#d62bb8"]
    ),
)
MARK, INK, RULE, GRID, PAPER = "#1c5fb8", "#333333", "#9a6b6b", "#e9a9a9", "#fffafa"
# In inches.
LARGEST_BOX, LARGEST_PAPER, NARROWEST = 0.14, 9.0, 3.7
LEFT, RIGHT, ABOVE, BELOW, HEADING, KEY = 0.55, 0.15, 0.8, 0.5, 0.4, 0.75
DPI = 120


@dataclass(frozen=True)
class Strip:
    """One explained beat; both arrays are (leads, samples). `own_shares` is false for constant shares."""

    signal: Floats
    weights: Floats
    title: str
    caption: str
    own_shares: bool = True


def arrange(leads: Sequence[str]) -> list[list[int]]:
    """Rows of leads. They run down columns of three, which for the standard twelve is the clinical layout."""
    order = list(range(len(leads)))
    if set(leads) <= set(STANDARD_LEADS):
        order.sort(key=lambda lead: STANDARD_LEADS.index(leads[lead]))
    rows = 1 if len(leads) <= 3 else max(3, ceil(len(leads) / 5))
    return [order[row::rows] for row in range(rows)]


class Paper:
    """Where each lead goes, with room for all the strips. R peaks and 0 mV fall on heavy lines."""

    def __init__(self, strips: Sequence[Strip], shape: Shape) -> None:
        self.shape, self.rows, self.time = shape, arrange(shape.leads), milliseconds(shape) / BOX_MS
        self.start, self.column = self.time[0], LARGE * ceil((self.time[-1] - self.time[0] + 1) / LARGE)
        self.width = (len(self.rows[0]) - 1) * self.column + self.time[-1] - self.start
        self.spans = [_span(np.stack([strip.signal[row] for strip in strips])) for row in self.rows]
        self.height = sum(high - low for low, high in self.spans)
        self.box = min(LARGEST_BOX, LARGEST_PAPER / max(self.width, self.height))

    def draw(self, axes: Axes, strip: Strip) -> None:
        top, levels = 0, dict[int, str]()
        for row, (low, high) in zip(self.rows, self.spans, strict=True):
            zero, top = top - high, top - (high - low)
            for column, lead in enumerate(row):
                self._draw_lead(axes, strip, lead, column * self.column, zero, (low, high))
            # Without a rule, a row's marks could be read as those of the row below.
            axes.axhline(top, color=RULE, linewidth=0.8)
            step = LARGE * ceil(0.3 / (LARGE * self.box))
            levels |= {zero + box: f"{box * BOX_MV:g}" for box in range(low + 1, high) if box % step == 0}
        step = LARGE * ceil(0.4 / (LARGE * self.box))
        beat = [box for box in range(ceil(self.start), floor(self.time[-1]) + 1) if box % step == 0]
        origins = self.column * np.arange(len(self.rows[0]))
        times = {origin + box: f"{box * BOX_MS}" for origin in origins for box in beat}
        axes.set_xticks(list(times), times.values())
        axes.set_yticks(list(levels), levels.values())
        axes.set(xlim=(self.start, self.start + self.width), ylim=(top, 0), facecolor=PAPER)
        axes.set_xlabel("ms from R", fontsize=9, labelpad=2)
        axes.set_ylabel("mV", fontsize=9, labelpad=1)
        axes.tick_params(labelsize=8, length=2, color=GRID)
        axes.spines[:].set_color(GRID)
        first, last = axes.get_xlim()
        for every, weight in ((1, 0.25), (LARGE, 0.8)):
            axes.vlines(
                np.arange(ceil(first / every) * every, last, every), top, 0, GRID, lw=weight, zorder=0
            )
            axes.hlines(np.arange(0, top, -every), first, last, GRID, lw=weight, zorder=0)
        for origin in origins:
            self._draw_regions(axes, origin)

    def _draw_lead(
        self, axes: Axes, strip: Strip, lead: int, origin: int, zero: int, span: tuple[int, int]
    ) -> None:
        x, y = origin + self.time, zero + (strip.signal[lead] / BOX_MV).clip(*span)
        shares = strip.weights[lead] * strip.weights.size
        points = np.column_stack([x, y])
        # The hottest are drawn last, or their neighbours would cover them.
        heat = (shares[:-1] + shares[1:]) / 2
        order = heat.argsort()
        segments = np.stack([points[:-1], points[1:]], 1)[order]
        colours = HEAT.to_rgba(heat[order])
        axes.add_collection(LineCollection(list(segments), colors=colours, linewidth=6, capstyle="round"))
        axes.plot(x, y, color="black", linewidth=1.0)
        foot = zero + span[0]
        axes.fill_between(x, foot + 0.3, foot + 0.8, where=shares > THRESHOLD, color=MARK, gid="marks")
        name = self.shape.leads[lead]
        if strip.own_shares and tells_leads_apart(strip.weights):
            name += f"  {strip.weights[lead].sum():.0%}"
        corner = (x[0] + 0.5, zero + span[1] - 0.5)
        axes.text(*corner, name, va="top", fontsize=10, weight="bold", color=INK, parse_math=False)

    def _draw_regions(self, axes: Axes, origin: int) -> None:
        for name, ends in REGIONS.items():
            first, last = origin + np.clip(np.divide(ends, BOX_MS), self.start, self.time[-1])
            if last - first > 1:
                axes.plot([first + 0.15, last - 0.15], [0.4, 0.4], color=INK, linewidth=1, clip_on=False)
                axes.text((first + last) / 2, 0.6, name, ha="center", va="bottom", fontsize=8)


def _span(signals: Floats) -> tuple[int, int]:
    """A row's lowest and highest line, with room for the marks below and the lead's name above."""
    middle = np.median(signals)
    low, high = np.clip([signals.min(), signals.max()], middle - REACH_MV, middle + REACH_MV) / BOX_MV
    return LARGE * floor((low - 1.5) / LARGE), LARGE * ceil((high + 1.5) / LARGE)


def draw(strips: Sequence[Strip], shape: Shape, heading: str = "") -> Figure:
    """The strips side by side, at one scale."""
    paper = Paper(strips, shape)
    size = paper.box * np.array([paper.width, paper.height])
    each = max(LEFT + size[0] + RIGHT, NARROWEST)
    width = max(each * len(strips), 2 * NARROWEST if heading else 0)
    height = KEY + BELOW + size[1] + ABOVE + HEADING * bool(heading)
    figure = Figure((width, height), DPI)
    inches = figure.dpi_scale_trans

    def axes_at(*box: float) -> Axes:
        left, bottom, wide, high = np.divide(box, [width, height] * 2)
        return figure.add_axes((left, bottom, wide, high))

    for place, strip in enumerate(strips):
        left, top = place * each + LEFT, KEY + BELOW + size[1]
        paper.draw(axes_at(left, KEY + BELOW, *size), strip)
        figure.text(left, top + 0.56, strip.title, transform=inches, weight="bold", parse_math=False)
        figure.text(
            left, top + 0.5, strip.caption, transform=inches, va="top", size=8, color=INK, parse_math=False
        )
    figure.text(LEFT, height - 0.28, heading, transform=inches, size=12, parse_math=False)
    bar = figure.colorbar(HEAT, axes_at(LEFT, 0.45, 1.5, 0.12), orientation="horizontal", extend="max")
    bar.set_label("Weight (1 = an even share)", fontsize=8, labelpad=2)
    bar.set_ticks(np.arange(0, HOTTEST + 1, THRESHOLD).tolist())
    bar.ax.tick_params(labelsize=8, length=2)
    figure.legend(
        handles=[Patch(color=MARK, label=f"Weight over {THRESHOLD:g}")],
        loc="center left",
        bbox_to_anchor=(LEFT + 1.6, 0.51),
        bbox_transform=inches,
        frameon=False,
        fontsize=8,
        handleheight=0.3,
    )
    return figure


def as_png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
