"""Explained strips as a picture, with their titles and either the key to the heat or their measures."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text

from ecgfed_core.contracts import Shape
from ecgfed_plugins.commands.explain.answers import reads_beats
from ecgfed_plugins.commands.explain.beat_paper import BeatPaper
from ecgfed_plugins.commands.explain.paper import HEAT, HOTTEST, INK, MARK, THRESHOLD
from ecgfed_plugins.commands.explain.reasons import Breakdown, decimals_for
from ecgfed_plugins.commands.explain.record_paper import RecordPaper
from ecgfed_plugins.commands.explain.strips import Strip

# In inches.
NARROWEST, LEFT, RIGHT, BELOW, HEADING, KEY = 3.7, 0.55, 0.15, 0.5, 0.4, 0.75
TITLE_LINE, CAPTION_LINE, REGION_NAMES, GAP = 0.17, 0.14, 0.22, 0.07
REASON_LINE, AMOUNTS = 0.19, 0.6
DPI = 120
# In points. A page shows its pictures at no less than a pixel to the point.
PAGE_TEXT = 10


class Picture(NamedTuple):
    """One strip for a page, which sets the words. `leads` has each row's name, and how far down it lies."""

    png: bytes
    inches: float
    leads: Sequence[tuple[str, float]] = ()
    scale: str = ""


def draw_for_page(strip: Strip, shape: Shape) -> Figure:
    beats = reads_beats(shape)
    paper = BeatPaper([strip], shape) if beats else RecordPaper([strip], shape)
    wide, high = paper.box * paper.width, paper.box * paper.height
    left, below, above = (LEFT + GAP, BELOW, REGION_NAMES + GAP) if beats else (0, BELOW / 2, GAP)
    width, height = left + wide + RIGHT, below + high + above
    figure = Figure((width, height), DPI)
    paper.draw(axes := figure.add_axes((left / width, below / height, wide / width, high / height)), strip)
    axes.tick_params(labelsize=PAGE_TEXT)
    for text in figure.findobj(Text):
        text.set_fontsize(PAGE_TEXT)
    return figure


def picture_of(strip: Strip, shape: Shape) -> Picture:
    figure = draw_for_page(strip, shape)
    if reads_beats(shape):
        return Picture(as_png(figure), figure.get_figwidth())
    (axes,) = figure.axes
    places = (axes.transData + figure.transFigure.inverted()).transform([(0, y) for y in axes.get_yticks()])
    names, scale = [label.get_text() for label in axes.get_yticklabels()], axes.get_xlabel()
    axes.set(yticks=[], xlabel="")
    leads = list(zip(names, (1 - places[:, 1]).tolist(), strict=True))
    return Picture(as_png(figure), figure.get_figwidth(), leads, scale)


def draw(strips: Sequence[Strip], shape: Shape, heading: str = "") -> Figure:
    """The strips side by side, at one scale."""
    beats, parts = reads_beats(shape), strips[0].breakdown
    lines = _lines_of(parts) if parts else []
    key = REASON_LINE * (len(lines) + bool(lines)) if parts else KEY
    paper = BeatPaper(strips, shape) if beats else RecordPaper(strips, shape)
    size = paper.box * np.array([paper.width, paper.height])
    each = max(LEFT + size[0] + RIGHT, NARROWEST)
    width = max(each * len(strips), 2 * NARROWEST if heading else 0)
    caption_lines = max(1 + beats, *(len(strip.caption.splitlines()) for strip in strips))
    caption = key + BELOW + size[1] + (REGION_NAMES if beats else GAP) + CAPTION_LINE * caption_lines
    title_lines = max(len(strip.title.splitlines()) for strip in strips)
    height = caption + TITLE_LINE * title_lines + 2 * GAP + HEADING * bool(heading)
    figure = Figure((width, height), DPI)
    inches = figure.dpi_scale_trans

    def axes_at(*box: float) -> Axes:
        left, bottom, wide, high = np.divide(box, [width, height] * 2)
        return figure.add_axes((left, bottom, wide, high))

    for place, strip in enumerate(strips):
        left = place * each + LEFT
        paper.draw(axes_at(left, key + BELOW, *size), strip)
        figure.text(left, caption + GAP, strip.title, transform=inches, weight="bold", parse_math=False)
        figure.text(
            left, caption, strip.caption, transform=inches, va="top", size=8, color=INK, parse_math=False
        )
    figure.text(LEFT, height - 0.28, heading, transform=inches, size=12, parse_math=False)
    for place, (amount, words) in enumerate(reversed(lines), 1):
        style: dict[str, Any] = {"transform": inches, "size": 9, "weight": "bold" if place == 1 else "normal"}
        figure.text(LEFT + AMOUNTS - 2 * GAP, place * REASON_LINE, amount, ha="right", **style)
        figure.text(LEFT + AMOUNTS, place * REASON_LINE, words, parse_math=False, **style)
    if not parts:
        _draw_key(figure, axes_at(LEFT, 0.45, 1.5, 0.12))
    return figure


def _lines_of(parts: Breakdown) -> list[tuple[str, str]]:
    places = decimals_for([parts])
    added = [(reason.amount, str(reason)) for reason in parts.reasons] + [(parts.rest, "Any other measures")]
    added += [(parts.gap, "Not accounted for")] if round(parts.gap, places) else []
    return [
        (f"{parts.baseline:z.{places}f}", "With every measure usual"),
        *((f"{amount:+z.{places}f}", words) for amount, words in added),
        (f"{parts.score:z.{places}f}", parts.score_title),
    ]


def _draw_key(figure: Figure, axes: Axes) -> None:
    bar = figure.colorbar(HEAT, axes, orientation="horizontal", extend="max")
    bar.set_label("Weight (1 = an even share)", fontsize=8, labelpad=2)
    bar.set_ticks(np.arange(0, HOTTEST + 1, THRESHOLD).tolist())
    bar.ax.tick_params(labelsize=8, length=2)
    figure.legend(
        handles=[Patch(color=MARK, label=f"Weight over {THRESHOLD:g}")],
        loc="center left",
        bbox_to_anchor=(LEFT + 1.6, 0.51),
        bbox_transform=figure.dpi_scale_trans,
        frameon=False,
        fontsize=8,
        handleheight=0.3,
    )


def as_png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
