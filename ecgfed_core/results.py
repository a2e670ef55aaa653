"""A run's `metrics.json`: the server's summary, and what a simulation adds from its sites' folders."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ecgfed_core.contracts import Shape
from ecgfed_core.metrics import Tally
from ecgfed_core.predictions import PREDICTIONS, Predictions
from ecgfed_core.runfolder import MODEL, RunFolder
from ecgfed_core.storage import write_file, write_json


def gather(folder: RunFolder, shape: Shape) -> None:
    """In a simulation the user is every party, so the result may draw on what the sites kept."""
    metrics = json.loads(folder.summary.read_bytes())
    finished = [folder.sites / name for name, site in metrics["sites"].items() if site["test"]]
    if finished := [site for site in finished if site.exists()]:
        if not folder.model.exists():
            write_file(folder.model, (finished[0] / MODEL).read_bytes())
        predictions = Predictions.joined([Predictions.load(site / PREDICTIONS) for site in finished])
        metrics["test"]["intervals"] = predictions.intervals(shape.classes)
    write_json(folder.metrics, metrics)


def pool_folds(folder: RunFolder, folds: Sequence[RunFolder], shape: Shape) -> None:
    """Score every patient once, by the fold's model that did not train on them."""
    each = [fold.read_metrics() for fold in folds]
    by_site = {
        name: Predictions.joined([Predictions.load(fold.sites / name / PREDICTIONS) for fold in folds])
        for name in each[0]["sites"]
    }
    validation = Tally(confusion=np.sum([own["validation"]["confusion"] for own in each], 0).tolist())
    sites: dict[str, Any] = {
        name: {
            "train_beats": None,
            "suspended_rounds": sorted({n for own in each for n in own["sites"][name]["suspended_rounds"]}),
            "test": predictions.scores(shape),
        }
        for name, predictions in by_site.items()
    }
    totals = {key: sum(own["traffic"][key] for own in each) for key in ("upload_bytes", "download_bytes")}
    pooled = {
        "test": Predictions.joined(list(by_site.values())).scores(shape),
        "validation": {"unit": shape.unit, **validation.scores(shape.classes)},
        "sites": sites,
        "folds": [{"test": own["test"], "seconds": own["seconds"]} for own in each],
        "traffic": each[0]["traffic"] | totals,
        "seconds": sum(own["seconds"] for own in each),
    }
    write_json(folder.metrics, each[0] | pooled)
