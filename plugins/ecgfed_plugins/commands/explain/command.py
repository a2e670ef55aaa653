from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import FinishedRun, parse_overrides, showing_progress, terminal
from ecgfed_plugins.commands.explain import (
    BEATS_PER_CLASS,
    DEFAULT_EXPLAINER,
    EXPLAINER_OF_MEASURES,
    STRIPS_PER_CLASS,
)
from ecgfed_plugins.commands.read_flags import Leads, Rate, StandIn, Units, read_options_from


def explain(
    run: FinishedRun,
    path: Annotated[
        Path | None, typer.Argument(help="A new recording or a folder of them; else the run's test data.")
    ] = None,
    explainer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"Else the run's own, {EXPLAINER_OF_MEASURES} where it applies, or {DEFAULT_EXPLAINER}.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option of the explainer, as in steps=128."),
    ] = None,
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take this site's last local model and test data.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write; else RUN/explanations.")
    ] = None,
    per_class: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The most cases measured for each class or label; "
            f"else {BEATS_PER_CLASS} beats or {STRIPS_PER_CLASS} whole records.",
        ),
    ] = None,
    rate: Rate = None,
    units: Units = None,
    leads: Leads = None,
    lead: StandIn = None,
) -> None:
    """Show the waves or measures behind the model's calls, and check that it depends on them."""
    from ecgfed_plugins.commands.explain.explaining import explain_run

    with showing_progress() as observer:
        explanation = explain_run(
            run,
            path,
            explainer=explainer,
            options=parse_overrides(settings or ()),
            site=site,
            out=out,
            per_class=per_class,
            read_options=read_options_from(rate, units, leads),
            lead=lead,
            observer=observer,
        )
    console = terminal()
    console.print(explanation.verdict, style="bold")
    console.print(explanation.summary)
    for file in (*explanation.pictures, explanation.json, explanation.page):
        console.print(str(file))
