"""Options that several commands of a deployment take."""

from typing import Annotated, Any

import typer

from ecgfed_core import EcgfedError, parse_overrides

WAIT_SECONDS = 60.0

Mapped = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="LABEL=CLASS", help="Count a label of this site as a class of the run."),
]


def site_overrides(
    overrides: list[str] | None, mapped: list[str] | None, waive: list[str] | None
) -> dict[str, Any]:
    labels: dict[str, str] = {}
    for pair in mapped or []:
        label, _, name = (part.strip() for part in pair.rpartition("="))
        if not (label and name):
            raise EcgfedError(f"--map {pair}: write it as LABEL=CLASS, as in --map CRBBB=RBBB.")
        labels[label] = name
    return {"labels": {"map": labels, "waive": waive or []}} | parse_overrides(overrides or [])


def unanswered(failures: dict[str, str], what: str) -> EcgfedError:
    return EcgfedError("\n".join([what, *(f"  {site}: {why}" for site, why in failures.items())]))
