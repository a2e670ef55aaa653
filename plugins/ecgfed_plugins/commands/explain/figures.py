"""Explained strips as a picture, with their titles and the key to the heat."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ecgfed_core.contracts import Shape
from ecgfed_plugins.commands.explain.answers import reads_beats
from ecgfed_plugins.commands.explain.beat_paper import BeatPaper
from ecgfed_plugins.commands.explain.paper import HEAT, HOTTEST, INK, MARK, THRESHOLD
from ecgfed_plugins.commands.explain.record_paper import RecordPaper
from ecgfed_plugins.commands.explain.strips import Strip

# In inches.
NARROWEST, LEFT, RIGHT, BELOW, HEADING, KEY = 3.7, 0.55, 0.15, 0.5, 0.4, 0.75
TITLE_LINE, CAPTION_LINE, REGION_NAMES, GAP = 0.17, 0.14, 0.22, 0.07
DPI = 120


def draw(strips: Sequence[Strip], shape: Shape, heading: str = "") -> Figure:
    """The strips side by side, at one scale."""
    beats = reads_beats(shape)
    paper = BeatPaper(strips, shape) if beats else RecordPaper(strips, shape)
    size = paper.box * np.array([paper.width, paper.height])
    each = max(LEFT + size[0] + RIGHT, NARROWEST)
    width = max(each * len(strips), 2 * NARROWEST if heading else 0)
    caption_lines = max(1 + beats, *(len(strip.caption.splitlines()) for strip in strips))
    caption = KEY + BELOW + size[1] + (REGION_NAMES if beats else GAP) + CAPTION_LINE * caption_lines
    title_lines = max(len(strip.title.splitlines()) for strip in strips)
    height = caption + TITLE_LINE * title_lines + 2 * GAP + HEADING * bool(heading)
    figure = Figure((width, height), DPI)
    inches = figure.dpi_scale_trans

    def axes_at(*box: float) -> Axes:
        left, bottom, wide, high = np.divide(box, [width, height] * 2)
        return figure.add_axes((left, bottom, wide, high))

    for place, strip in enumerate(strips):
        left = place * each + LEFT
        paper.draw(axes_at(left, KEY + BELOW, *size), strip)
        figure.text(left, caption + GAP, strip.title, transform=inches, weight="bold", parse_math=False)
        figure.text(
            left, caption, strip.caption, transform=inches, va="top", size=8, color=INK, parse_math=False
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
