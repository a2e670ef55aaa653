"""A template and its figures as one HTML file."""

import textwrap
from base64 import b64encode
from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from ecgfed_core import describe_privacy, figure, write_file
from ecgfed_plugins.commands.report.drawing import MUTED, Charts, house_style
from ecgfed_plugins.commands.report.scoring import in_a_sentence
from ecgfed_plugins.commands.report.sections import count, span


def write_page(
    path: Path,
    template: str,
    charts: Charts,
    files: Path | None,
    facts: Mapping[str, Any],
    mark: str,
    caveats: Mapping[str, str | None],
) -> dict[str, Figure]:
    """Each chart is drawn once, for the page and for its SVG, PNG and PDF in `files`.

    Every chart bears `mark`. The page states the `caveats` itself, so only the files get them, by chart.
    """
    with house_style():
        drawn = dict(charts)
    images = {}
    for name, chart in drawn.items():
        if mark:  # A figure may be copied out of its page.
            chart.text(0.97, 0.995, mark, ha="right", va="top", size=7, color=MUTED)
        svg = rendered(chart, "svg")
        # As an image, a figure can neither restyle the page nor run anything in it.
        images[name] = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
        if caveat := caveats.get(name):
            with house_style():
                text = textwrap.fill(caveat, 76)
                chart.supxlabel(text, x=0.03, y=-0.01, ha="left", va="top", size=7, color=MUTED)
        if files:
            write_file(files / f"{name}.svg", rendered(chart, "svg") if caveat else svg)
            for kind in ("png", "pdf"):
                write_file(files / f"{name}.{kind}", rendered(chart, kind))
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(score=figure, count=count, size=_size, budget=describe_privacy)
    templates.filters.update(span=span, in_a_sentence=in_a_sentence)
    templates.globals.update(images=images)
    html = templates.get_template(template).render(**facts)
    write_file(path, html.encode(errors="replace"))
    return drawn


def beyond_the_notice(notes: Iterable[str]) -> list[str]:
    """A page on simulated data opens by saying so."""
    return [note for note in notes if not note.startswith("These ECGs are simulated")]


def rendered(chart: Figure, kind: str) -> bytes:
    content, caveat = BytesIO(), chart.get_supxlabel()
    below = 0.1 + 0.117 * len(caveat.splitlines())
    whole = Bbox.from_extents(0, -below, *chart.get_size_inches()) if caveat else None
    undated = {"CreationDate" if kind == "pdf" else "Date": None}
    with house_style():
        chart.savefig(content, format=kind, dpi=300, bbox_inches=whole, metadata=undated)
    return content.getvalue()


def _size(amount: float) -> str:
    unit, scale = ("GB", 1e9) if amount >= 1e9 else ("MB", 1e6) if amount >= 1e6 else ("kB", 1e3)
    return f"{amount / scale:,.1f} {unit}"
