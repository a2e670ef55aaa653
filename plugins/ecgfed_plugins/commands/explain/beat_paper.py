"""A beat on ECG paper, the same in each lead."""

from collections.abc import Sequence
from math import ceil, floor

import numpy as np
from matplotlib.axes import Axes

from ecgfed_core.contracts import Shape
from ecgfed_plugins.commands.explain.faithfulness import REGIONS, milliseconds
from ecgfed_plugins.commands.explain.paper import (
    BOX_MS,
    BOX_MV,
    INK,
    LARGE,
    RULE,
    clinical_order,
    draw_grid,
    draw_trace,
    span_of,
)
from ecgfed_plugins.commands.explain.strips import Strip

# In inches.
LARGEST_BOX, LARGEST_PAPER = 0.14, 9.0


def arrange(leads: Sequence[str]) -> list[list[int]]:
    """Rows of leads. They run down columns of three, which for the standard twelve is the clinical layout."""
    order = clinical_order(leads)
    rows = 1 if len(leads) <= 3 else max(3, ceil(len(leads) / 5))
    return [order[row::rows] for row in range(rows)]


class BeatPaper:
    """Where each lead goes, with room for all the strips. R peaks and 0 mV fall on heavy lines."""

    def __init__(self, strips: Sequence[Strip], shape: Shape) -> None:
        self.shape, self.rows, self.time = shape, arrange(shape.leads), milliseconds(shape) / BOX_MS
        self.start, self.column = self.time[0], LARGE * ceil((self.time[-1] - self.time[0] + 1) / LARGE)
        self.width = (len(self.rows[0]) - 1) * self.column + self.time[-1] - self.start
        self.spans = [span_of(np.stack([strip.signal[row] for strip in strips])) for row in self.rows]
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
        axes.set(xlim=(self.start, self.start + self.width), ylim=(top, 0))
        axes.set_xlabel("ms from R", fontsize=9, labelpad=2)
        axes.set_ylabel("mV", fontsize=9, labelpad=1)
        draw_grid(axes)
        for origin in origins:
            self._draw_regions(axes, origin)

    def _draw_lead(
        self, axes: Axes, strip: Strip, lead: int, origin: int, zero: int, span: tuple[int, int]
    ) -> None:
        x, y = origin + self.time, zero + (strip.signal[lead] / BOX_MV).clip(*span)
        draw_trace(axes, x, y, strip.weights[lead] * strip.weights.size, zero + span[0])
        name = self.shape.leads[lead]
        if strip.own_shares:
            name += f"  {strip.weights[lead].sum():.0%}"
        corner = (x[0] + 0.5, zero + span[1] - 0.5)
        axes.text(*corner, name, va="top", fontsize=10, weight="bold", color=INK, parse_math=False)

    def _draw_regions(self, axes: Axes, origin: int) -> None:
        for name, ends in REGIONS.items():
            first, last = origin + np.clip(np.divide(ends, BOX_MS), self.start, self.time[-1])
            if last - first > 1:
                axes.plot([first + 0.15, last - 0.15], [0.4, 0.4], color=INK, linewidth=1, clip_on=False)
                axes.text((first + last) / 2, 0.6, name, ha="center", va="bottom", fontsize=8)
