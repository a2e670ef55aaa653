"""The look that all figures share. Each is one panel, as wide as a phone or a journal's column."""

import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Charts = Iterator[tuple[str, Figure]]

# Okabe and Ito's colours and three of Tol's, with dashes and markers for print in grey.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777")
_FURTHER_COLOURS = ("#332288", "#882255", "#999933")
_DASHES = ("-", (0, (4, 1.2)), (0, (1.2, 1)), (0, (5, 1, 1, 1)), (0, (2.5, 2)), (0, (8, 1.5)), (0, (1, 2.2)))
_MARKERS = "os^Dv<>"
DISTINCT = len(_COLOURS)
INK, MUTED, ACCENT = "#1c2530", "#5b6672", _COLOURS[0]

# In inches. Margins follow from these and not from a layout engine, which would triple the time.
WIDTH, LETTER, LINE = 3.6, 0.066, 0.165
_STYLE = {
    "font.size": 8.5,
    "font.sans-serif": ["Arial", "Liberation Sans", "Helvetica", "DejaVu Sans"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "svg.hashsalt": "ecgfed",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ed",
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}


@contextmanager
def house_style() -> Iterator[None]:
    """Must cover saving too, since ticks are made then."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # A page's text is set by the browser, which has the fonts that matplotlib may lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def pen(number: int, marked: bool = False) -> dict[str, Any]:
    """A colour that comes round again has other dashes."""
    colours, own = _COLOURS + _FURTHER_COLOURS, number % DISTINCT
    colour = colours[number % len(colours)]
    return {"color": colour, "linestyle": _DASHES[own], "marker": _MARKERS[own] * marked}


def short(name: str, letters: int = 18) -> str:
    """A name that fits, is valid in SVG, and is not one that legends skip."""
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    if len(name) > letters:
        name = f"{name[: letters // 2]}…{name[1 - letters // 2 :]}"
    return f" {name}" if name.startswith("_") else name


def folded(name: str, letters: int = 14) -> str:
    """On two lines if it is too long for one and has a place to break."""
    breaks = [found.end() for found in re.finditer(r"[ _-]", name) if name.isprintable()]
    fitting = [end for end in breaks if max(end, len(name) - end) <= letters < len(name)]
    if not fitting:
        return short(name, letters)
    end = min(fitting, key=lambda end: abs(2 * end - len(name)))
    return f"{name[:end].rstrip()}\n{name[end:]}"


def width_of(labels: Iterable[str]) -> float:
    return LETTER * max((len(line) for label in labels for line in label.splitlines()), default=0)


def panel(xlabel: str, ylabel: str = "") -> Axes:
    axes = Figure().add_axes((0, 0, 1, 1), xlabel=xlabel, ylabel=ylabel)
    axes.locator_params(nbins=5)
    return axes


def framed(
    axes: Axes, height: float = 1.9, left: float = 0.58, below: float = 0.42, right: float = 0.14
) -> Figure:
    """The figure, sized around axes of this height, with a legend beneath if anything has a label."""
    figure, labels = axes.figure, axes.get_legend_handles_labels()[1]
    assert isinstance(figure, Figure)
    # A task chooses the names of its scores, which may be longer than the axis.
    across, up = (
        _fitted(axes.get_xlabel(), WIDTH - left - right + 0.2),
        _fitted(axes.get_ylabel(), height + 0.3),
    )
    axes.set(xlabel=across, ylabel=up)
    left, below = left + 0.14 * up.count("\n"), below + 0.14 * across.count("\n")
    if labels:
        fitting = max(1, int(WIDTH / (0.5 + LETTER * max(map(len, labels)))))
        rows = ceil(len(labels) / fitting)
        figure.legend(
            loc="lower center",
            # Else it would follow the edge down when a caveat is saved beneath it.
            bbox_to_anchor=(0, 0, 1, 1),
            bbox_transform=figure.transFigure,
            ncols=ceil(len(labels) / rows),
            borderpad=0,
            borderaxespad=0.2,
            columnspacing=1.2,
        )
        below += 0.06 + LINE * (rows + sum(label.count("\n") for label in labels))
    whole = below + height + 0.18
    figure.set_size_inches(WIDTH, whole)
    axes.set_position((left / WIDTH, below / whole, 1 - (left + right) / WIDTH, height / whole))
    return figure


def _fitted(label: str, inches: float) -> str:
    label, letters = short(label, 100), max(24, int(inches / (0.9 * LETTER)))
    parts = [label] if len(label) <= letters else re.split(r" (?=\()", label)
    return "\n".join(textwrap.fill(part, letters) for part in parts)
