"""The explanations as one page that needs no network, and the sentences that sum them up."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Explainer, Shape
from ecgfed_plugins.commands.explain import DEFAULT_EXPLAINER, measures
from ecgfed_plugins.commands.explain.figures import THRESHOLD, Strip, as_png, draw
from ecgfed_plugins.shared.notice import NOTICE

GENERATOR = "ecgfed explain"
# In probability: the top steps must lead random ones by this much, and trail the tallest by no more.
CLEAR_MARGIN = 0.05
# Above this rank correlation, a network that has learnt nothing is explained much the same.
ALIKE = 0.5


def check_replaceable(page: Path) -> None:
    if page.parent.is_file() or (
        page.exists() and f'content="{GENERATOR}"'.encode() not in page.read_bytes()
    ):
        raise EcgfedError(f"{page} would replace a file that is no explanation. Choose another --out.")


def subject(figures: Mapping[str, Any]) -> str:
    whose = f"the local model of {figures['site']}" if figures["site"] else "the global model"
    data = "test data" if figures["data"] == "test" else "new recordings"
    simulated = ", trained on simulated ECGs," if figures["simulated_data"] else ""
    return f"{figures['explainer']['name']} for {whose}{simulated} on {data}"


def summary(figures: Mapping[str, Any]) -> str:
    whole, drop, alike = figures["all"], figures["all"]["drop"], figures["randomised_correlation"]
    sentences = [
        f"Over {whole['cases']} {figures['unit']}(s), masking the top-weighted {figures['masked_share']:.0%} "
        f"of steps lowers the called class's probability by {drop['top']:z.2f}, against "
        f"{drop['random']:z.2f} for random steps and {drop['tallest']:z.2f} for the tallest."
    ]
    if drop["top"] - drop["random"] < CLEAR_MARGIN or drop["tallest"] - drop["top"] > CLEAR_MARGIN:
        sentences.append("That does not show the heat to be the reason for the calls.")
        if figures["explainer"]["name"] != DEFAULT_EXPLAINER:
            sentences.append(f"Try --explainer {DEFAULT_EXPLAINER}.")
    if figures["constant"]["timing"]:
        sentences.append("The heat falls at the same times whatever the ECG, so it is drawn on no patient.")
    sentences.append(f"With the network's weights randomised, the heat's rank correlation is {alike:z.2f}.")
    if alike > ALIKE:
        sentences.append("So much of it follows the waveform, whatever the model learnt.")
    if leads := whole.get("lead_weights"):
        heaviest = sorted(leads, key=leads.get, reverse=True)[:3]
        shares = ", ".join(f"{name} {leads[name]:.0%}" for name in heaviest)
        if figures["constant"]["lead_weights"]:
            sentences.append(f"The model weighs the leads the same whatever the ECG ({shares}).")
            sentences.append("That is no finding about any patient.")
        else:
            sentences.append(f"Heaviest leads: {shares}.")
    return " ".join(sentences)


def render(
    figures: Mapping[str, Any],
    explainer: Explainer,
    shape: Shape,
    strips: Mapping[str, Sequence[Strip]],
    notes: Sequence[str],
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "share": "{:.0%}".format,
        "figure": "{:z.2f}".format,
        # A picture to a beat, so that a narrow screen can stack them.
        "picture": lambda strip: b64encode(as_png(draw([strip], shape))).decode(),
    }
    return environment.get_template("page.html").render(
        figures,
        generator=GENERATOR,
        subject=subject(figures),
        summary=summary(figures),
        method=(type(explainer).__doc__ or "").partition("\n")[0],
        leads=shape.leads,
        strips=strips,
        notes=notes,
        measures=measures,
        threshold=THRESHOLD,
        notice=NOTICE,
    )
