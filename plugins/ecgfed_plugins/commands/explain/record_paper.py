"""A stretch of a record on ECG paper. Each lead has a row, since a 3 x 4 layout hides most evidence."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes

from ecgfed_core.contracts import Shape
from ecgfed_plugins.commands.explain.paper import (
    BOX_MS,
    BOX_MV,
    INK,
    LARGE,
    PAPER,
    RULE,
    clinical_order,
    draw_grid,
    draw_trace,
    span_of,
)
from ecgfed_plugins.commands.explain.strips import Strip

# In inches.
LARGEST_BOX, WIDEST_PAPER, NARROWEST_PAPER = 0.08, 12.0, 7.0
SECOND = 1000 // BOX_MS
# The calibration pulse, 200 ms by 1 mV, stands in a margin before the trace.
MARGIN, PULSE = 2 * LARGE, np.array([[-9, -8, -8, -3, -3, -2], [0, 0, 10, 10, 0, 0]])
LINE_WEIGHT = 0.75


class RecordPaper:
    """Where each lead goes, with room for all the strips. Each strip's start and 0 mV fall on heavy lines."""

    def __init__(self, strips: Sequence[Strip], shape: Shape) -> None:
        self.shape, self.order = shape, clinical_order(shape.leads)
        boxes = max(strip.signal.shape[1] for strip in strips) / shape.rate * SECOND
        self.width = max(MARGIN + LARGE * ceil(boxes / LARGE), NARROWEST_PAPER / LARGEST_BOX)
        self.spans = [self._span(strips, lead) for lead in self.order]
        self.height = sum(high - low for low, high in self.spans)
        self.box = min(LARGEST_BOX, WIDEST_PAPER / self.width)

    def draw(self, axes: Axes, strip: Strip) -> None:
        x, recorded = np.arange(strip.signal.shape[1]) / self.shape.rate * SECOND, ~np.isnan(strip.signal)
        top, names, cut = 0, dict[int, str](), list[str]()
        for lead, (low, high) in zip(self.order, self.spans, strict=True):
            zero, top = top - high, top - (high - low)
            names[zero] = self.shape.leads[lead]
            axes.axhline(top, color=RULE, linewidth=0.5)
            if not recorded[lead].any():
                self._say(axes, x[-1] / 2, zero, "Missing or unusable: the model was given zeros")
                continue
            boxes = strip.signal[lead] / BOX_MV
            y = zero + boxes.clip(low, high)
            if ((boxes < low) | (boxes > high)).any():
                cut.append(self.shape.leads[lead])
            draw_trace(axes, x, y, strip.weights[lead] * recorded.sum(), top, LINE_WEIGHT)
            axes.plot(
                PULSE[0], zero + PULSE[1], color="black", lw=LINE_WEIGHT, gid="pulse", zorder=3, clip_on=False
            )
            if strip.own_shares:
                names[zero] += f"\n{strip.weights[lead].sum():.0%}"
        if len(padding := x[~np.logical_or.accumulate(recorded.any(0)[::-1])[::-1]]):
            axes.axvspan(padding[0], padding[-1], color=INK, alpha=0.08, linewidth=0)
            self._say(axes, padding.mean(), top / 2, "Padding, after the record's end", rotation=90)
        axes.vlines(x[list(strip.joins)], top, 0, INK, linestyles="dashed", linewidth=0.6)
        seconds = np.arange(ceil(strip.start), strip.start + (self.width - MARGIN) / SECOND + 1e-6)
        axes.set_xticks((seconds - strip.start) * SECOND, [f"{second:.0f}" for second in seconds])
        axes.set(xlim=(-MARGIN, self.width - MARGIN), ylim=(top, 0))
        draw_grid(axes, LINE_WEIGHT)
        axes.set_yticks(list(names), names.values(), size=9, weight="bold", color=INK, parse_math=False)
        scale = "A large box is 0.2 s by 0.5 mV, and the pulse is 1 mV."
        scale += f"\nThe tallest waves are cut off in {', '.join(cut)}." if cut else ""
        axes.set_xlabel(f"Seconds from the record's start. {scale}", size=9, labelpad=2, parse_math=False)

    @staticmethod
    def _span(strips: Sequence[Strip], lead: int) -> tuple[int, int]:
        values = np.concatenate([strip.signal[lead] for strip in strips])
        low, high = span_of(
            values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros_like(values)
        )
        return min(low, -LARGE), max(high, 2 * LARGE)

    @staticmethod
    def _say(axes: Axes, x: float, y: float, text: str, rotation: float = 0) -> None:
        backing = {"facecolor": PAPER, "edgecolor": "none"}
        axes.text(x, y, text, ha="center", va="center", size=9, color=INK, rotation=rotation, bbox=backing)
