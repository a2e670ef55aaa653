"""A finished run in the terminal."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table

from ecgfed_core.api import Result
from ecgfed_core.console import figure, terminal
from ecgfed_core.contracts.federation import EVERYONE
from ecgfed_core.errors import counted

ONCE_BY_EACH = "A patient of two hospitals is covered once by each, so their epsilons add up."


def describe_privacy(privacy: Mapping[str, Any]) -> str:
    void = "" if privacy["guaranteed"] else ", with no guarantee"
    return f"epsilon {privacy['epsilon']:.3f} per {privacy['unit']}, delta {privacy['delta']:g}{void}"


def epsilon_caveat(metrics: Mapping[str, Any]) -> str | None:
    """What goes with every epsilon of a run that has several sites, in the run's own words if it has any."""
    if not metrics["privacy"]:
        return None
    own = (note for note in metrics["notes"] if "once by each" in note)
    return next(own, ONCE_BY_EACH if len(metrics["sites"]) > 1 else None)


def notes_of(metrics: Mapping[str, Any]) -> list[str]:
    return [note for note in dict.fromkeys([*metrics["notes"], epsilon_caveat(metrics)]) if note]


def side_by_side(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each site and then for all, its test scores alone, federated and pooled, if there are any."""
    if not (baselines := metrics.get("baselines")):
        return {}
    alone, pooled = baselines["alone"], baselines["pooled"]
    rows = {
        name: {"alone": alone["sites"][name], "federated": site["test"], "pooled": pooled["sites"][name]}
        for name, site in metrics["sites"].items()
    }
    return rows | {EVERYONE: {"alone": alone["test"], "federated": metrics["test"], "pooled": pooled["test"]}}


def print_result(result: Result) -> None:
    console, metrics, task = terminal(), result.metrics, result.config.task
    test, (leading, title) = metrics["test"], next(iter(task.score_titles.items()))
    origin = "simulated " if metrics["simulated_data"] else ""
    folds = f", pooled over {len(metrics['folds'])} folds" if "folds" in metrics else ""
    if fold := metrics.get("fold"):
        folds = f", on one fold of {fold['of']} alone (fold {fold['number']})"
    if left_out := metrics.get("left_out"):
        folds = f", on all of {left_out}, which did not train"
    sites = f"{counted(len(metrics['sites']), 'site')}{folds}"
    console.print(f"Test on {origin}{test['unit']}s, split by {metrics['split']}, {sites}")
    for part in task.describe(metrics):
        console.print(part, soft_wrap=not isinstance(part, Table))
    for name, site in metrics["sites"].items():
        if shared := site.get("shared_test"):
            console.print(
                f"{name}'s scores are of the model that it uses. {site['model_reason']} {title} "
                f"{figure(site['test'][leading])}, and with the shared model {figure(shared[leading])}."
            )
    if rows := side_by_side(metrics):
        table = Table(title, "Alone", "Federated", "Pooled", box=None, pad_edge=False)
        for name, row in rows.items():
            table.add_row(name, *(figure(scores and scores[leading]) for scores in row.values()))
        console.print(table, soft_wrap=False)
    if joining := metrics.get("joining"):
        console.print("Was joining worth it?", *(own["answer"] for own in joining.values()), sep="\n")
    if external := metrics.get("external"):
        columns = {"test": "Federated"}
        if any("pooled" in own for own in external.values()):
            columns["pooled"] = "Pooled"
        console.print("External test: on all of a site's patients, of a model that the other sites trained")
        table = Table(title, *columns.values(), box=None, pad_edge=False)
        for name, own in external.items():
            table.add_row(name, *(figure((own.get(key) or {}).get(leading)) for key in columns))
        console.print(table, soft_wrap=False)
    for name, site in metrics["sites"].items():
        if rounds := site["suspended_rounds"]:
            console.print(
                f"{name} was suspended in {counted(len(rounds), 'round')}; history.csv says why.",
                style="yellow",
            )
    if privacy := metrics["privacy"]:
        console.print(f"Privacy: {describe_privacy(privacy)}")
    for note in notes_of(metrics):
        console.print(note, style="yellow")
    if "final_model" in metrics:
        console.print("The final model trained on all patients. These scores are those of the folds' models.")
    console.print(f"Run folder ({metrics['seconds']:.0f} s): {result.folder}")
