"""A run's `metrics.json`: the server's summary, and what a simulation adds from its sites' folders."""

import csv
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Shape
from ecgfed_core.contracts.task import Task
from ecgfed_core.data.assessment import assess, by_record
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.storage import save_arrays, write_file, write_json
from ecgfed_core.store.folder import MODEL, PREDICTIONS, RunFolder


def gather(folder: RunFolder, config: RunConfig, shape: Shape) -> None:
    write_json(folder.metrics, metrics_of_run(folder, config, shape))


def metrics_of_run(folder: RunFolder, config: RunConfig, shape: Shape) -> dict[str, Any]:
    """In a simulation the user is every party, so the result may draw on what the sites kept."""
    metrics: dict[str, Any] = json.loads(folder.summary.read_bytes())
    curves = metrics.pop("test_curves")
    finished = [folder.sites / name for name, site in metrics["sites"].items() if site["test"]]
    if finished := [site for site in finished if site.exists()]:
        if not folder.model.exists():
            write_file(folder.model, (finished[0] / MODEL).read_bytes())
        parts = [Predictions.load(site / PREDICTIONS) for site in finished]
        metrics["test"] = _assess_all(folder, config.task, parts, shape)
    elif curves:
        save_arrays(folder.histograms, {"test": np.array(curves)}, {})
    # Exact counts over training data are not among what a site releases under DP.
    metrics["records"] = None if metrics["privacy"] or not finished else _count_notes(folder)
    metrics["notes"] = [*config.task.chance_notes(metrics["test"]), *metrics["notes"]]
    return metrics


def _assess_all(folder: RunFolder, task: Task, parts: Sequence[Predictions], shape: Shape) -> dict[str, Any]:
    everyone = by_record(task, Predictions.joined(parts), shape)
    if (curves := task.curves(task.statistics(everyone, shape, "test"))) is not None:
        save_arrays(folder.histograms, {"test": curves}, {})
    return assess(task, everyone, shape)


def _count_notes(folder: RunFolder) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {"left_out": Counter(), "mended": Counter()}
    if folder.record_notes.exists():
        with folder.record_notes.open(encoding="utf-8", newline="") as file:
            for note in csv.DictReader(file):
                counts["left_out" if note["left_out"] == "True" else "mended"][note["reason"]] += 1
    return counts


def pool_folds(folder: RunFolder, folds: Sequence[RunFolder], config: RunConfig) -> dict[str, Any]:
    """Score every patient once, by the fold's model that did not train on them."""
    each, shape, task = [fold.read_metrics() for fold in folds], config.shape, config.task
    names = list(dict.fromkeys(name for own in each for name in own["sites"]))
    tested: dict[str, list[Predictions]] = defaultdict(list)
    for fold, own in zip(folds, each, strict=True):
        for name in (name for name, site in own["sites"].items() if site["test"]):
            tested[name].append(fold.predictions_at(name, adapted=False))
    by_site = {name: by_record(task, Predictions.joined(parts), shape) for name, parts in tested.items()}
    sites: dict[str, dict[str, Any]] = {
        name: {
            f"train_{shape.example}s": None,
            "suspended_rounds": sorted({n for own in each for n in _suspensions(own).get(name, ())}),
            # Without a score, the run counts as one to resume.
            "test": assess(task, by_site[name], shape) if len(tested[name]) == len(folds) else None,
        }
        for name in names
    }
    for name, site in sites.items():
        adapted = [site["test"] is not None and own["sites"][name].get("model") == "adapted" for own in each]
        site["model"] = "adapted" if all(adapted) else "mixed" if any(adapted) else "shared"
        if any(adapted):
            used = Predictions.joined(
                [fold.predictions_at(name, own) for fold, own in zip(folds, adapted, strict=True)]
            )
            site |= {"test": assess(task, by_record(task, used, shape), shape), "shared_test": site["test"]}
            site["model_reason"] = (
                f"Validation favours its adapted model in {sum(adapted)} of {len(folds)} folds."
            )
    finals = [json.loads(fold.checkpoint.read_bytes())["final"] for fold in folds]
    validation = task.add([own["validation"] for final in finals for own in final.values()], shape)
    lacking = [name for name, site in sites.items() if not site["test"]]
    test = _assess_all(folder, task, list(by_site.values()), shape)
    # Whether the model beats chance is judged on all patients, and not on each fold's few.
    by_fold = {note for own in each for note in task.chance_notes(own["test"])}
    notes = [[note for note in own["notes"] if note not in by_fold] for own in each]
    pooled: dict[str, Any] = {
        key: each[0][key]
        for key in ("format", "task", "classes", "simulated_data", "split")
        if key in each[0]
    } | {
        "test": test,
        "validation": {"unit": shape.unit, **task.scores(validation, shape)},
        "sites": sites,
        "folds": [
            {"test": own["test"], "suspended_rounds": _suspensions(own), "seconds": own["seconds"]}
            for own in each
        ],
        "privacy": _spent_in_all([own["privacy"] for own in each if own["privacy"]]),
        "traffic": _traffic_of_all([own["traffic"] for own in each]),
        "records": each[0].get("records"),  # Every fold reads the same records.
        "notes": [*task.chance_notes(test), *_notes_of_all(notes)]
        + [f"{name} missed the test of a fold. Repeat the command with --resume." for name in lacking],
        "seconds": sum(own["seconds"] for own in each),
        "seconds_in_rounds": sum(own.get("seconds_in_rounds") or 0 for own in each) or None,
    }
    for entry, own in [(pooled, pooled), *zip(pooled["folds"], each, strict=True)]:
        entry |= {key: value for key, value in task.findings(own, shape).items() if key != "notes"}
    return pooled


def _suspensions(metrics: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: rounds for name, site in metrics["sites"].items() if (rounds := site["suspended_rounds"])}


def _notes_of_all(notes: Sequence[Sequence[str]]) -> list[str]:
    """Each note once, with its folds unless all have it."""
    where = {note: [str(n) for n, own in enumerate(notes) if note in own] for own in notes for note in own}
    return [
        note if len(folds) == len(notes) else f"Fold{'s' * (len(folds) > 1)} {', '.join(folds)}: {note}"
        for note, folds in where.items()
    ]


def _traffic_of_all(each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    rates = [rate for own in each if (rate := own["upload_bytes_per_weight"])]
    totals = {key: sum(own[key] for own in each) for key in ("upload_bytes", "download_bytes")}
    return {
        "weights": each[0]["weights"],
        "upload_bytes_per_weight": fmean(rates) if rates else None,
    } | totals


def _spent_in_all(each: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """The folds train on the same people, so their losses add up."""

    def added(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        keys = parts[0].keys() & {"epsilon", "delta", "steps"}
        sums = {key: sum(part[key] for part in parts) for key in keys}
        return {**parts[0], **sums, "guaranteed": all(part["guaranteed"] for part in parts)}

    names = dict.fromkeys(name for own in each for name in own["sites"])
    sites = {name: added([own["sites"][name] for own in each if name in own["sites"]]) for name in names}
    return added(each) | {"sites": sites} if each else None
