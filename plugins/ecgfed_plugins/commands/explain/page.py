"""The explanations as one page that needs no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Explainer, Shape
from ecgfed_plugins.commands.explain.answers import reads_beats
from ecgfed_plugins.commands.explain.batch import SMOOTHING_MS
from ecgfed_plugins.commands.explain.faithfulness import CONTROLS, REGIONS
from ecgfed_plugins.commands.explain.figures import Picture
from ecgfed_plugins.commands.explain.methods import Explained
from ecgfed_plugins.commands.explain.paper import HEAT_COLOURS, HOTTEST, THRESHOLD
from ecgfed_plugins.commands.explain.reasons import decimals_for, reading_of, usual_of
from ecgfed_plugins.commands.explain.strips import Strip
from ecgfed_plugins.commands.explain.summary import subject, summary
from ecgfed_plugins.commands.explain.verdict import Background, verdict
from ecgfed_plugins.commands.report.class_names import spelt_out
from ecgfed_plugins.shared.notice import NOTICE

GENERATOR = "ecgfed explain"


class Panel(NamedTuple):
    strip: Strip
    picture: Picture


def check_replaceable(page: Path) -> None:
    if page.parent.is_file() or (
        page.exists() and f'content="{GENERATOR}"'.encode() not in page.read_bytes()
    ):
        raise EcgfedError(f"{page} would replace a file that is no explanation. Choose another --out.")


def render(
    figures: Mapping[str, Any],
    explainer: Explainer,
    explained: Explained,
    shape: Shape,
    panels: Mapping[str, Sequence[Panel]],
    notes: Sequence[str],
    background: Background,
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    places = decimals_for(strip.breakdown for own in panels.values() for strip, _ in own if strip.breakdown)
    environment.filters |= {
        "amount": lambda amount, sign="": f"{amount:{sign}z.{places}f}",
        "spelt_out": lambda name: spelt_out(name, background.meanings),
        "reading": reading_of,
        "usual": usual_of,
        "share": lambda share: "none" if share is None else f"{share:.0%}",
        "figure": "{:z.2f}".format,
        "change": ("{:z.3g}" if figures["explained"] == "number" else "{:z.2f}").format,
        "base64": lambda png: b64encode(png).decode(),
    }
    return environment.get_template(explained.template).render(
        figures,
        **explained.facts,
        generator=GENERATOR,
        subject=subject(figures),
        summary=summary(figures),
        background=background,
        verdict=verdict(figures, background.doubts),
        heat_colours=HEAT_COLOURS,
        hottest=HOTTEST,
        method=(type(explainer).__doc__ or "").partition("\n")[0],
        leads=shape.leads,
        beats=reads_beats(shape),
        example=shape.example,
        panels=panels,
        notes=notes,
        smoothing_ms=SMOOTHING_MS,
        region_times=REGIONS,
        controls=CONTROLS,
        threshold=THRESHOLD,
        notice=NOTICE,
    )
