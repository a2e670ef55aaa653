"""The part of a report for several labels a record: who recorded which, and the scores of each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.curves import draw_curves
from ecgfed_plugins.commands.report.drawing import Charts, panel
from ecgfed_plugins.commands.report.heatmap import draw_heatmap
from ecgfed_plugins.shared.scores.tables import PER_LABEL, by_class

NOT_RECORDED, UNKNOWN = "not recorded", "n/a"


class Held(NamedTuple):
    """One label at one site: the cases among the rows that recorded it, or else why there is no count."""

    cases: float = 0
    known: float = 0
    absence: str = ""

    @property
    def percent(self) -> str:
        if self.absence:
            return self.absence
        share = self.cases / self.known
        return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def facts(run: Contents) -> dict[str, Any]:
    metrics, held = run.metrics, _held(run)
    chosen = [own["thresholds"] for own in metrics.get("folds", [metrics]) if "thresholds" in own]
    return {
        "per_label": PER_LABEL,
        "held": held,
        "counted_in_test": _counted_in_test(run),
        "not_recorded": NOT_RECORDED,
        "nowhere": [
            label
            for label in metrics["classes"]
            if all(own[label].absence == NOT_RECORDED for own in held.values())
        ],
        "thresholds": {label: sorted({own[label] for own in chosen}) for label in metrics["classes"]},
        "by_site": [
            (name, label, row)
            for name, site in metrics["sites"].items()
            if run.scoring.has_scores(site["test"])
            for label, row in by_class(site["test"]).items()
            if not run.is_noised or row["auroc"] is not None
        ],
    }


def charts(run: Contents) -> Charts:
    labels, held = run.metrics["classes"], _held(run)
    rows = [[site[label] for site in held.values()] for label in labels]
    shares = np.array([[np.nan if own.absence else own.cases / own.known for own in row] for row in rows])
    texts = [[own.percent.replace(" ", "\n") for own in row] for row in rows]
    blank = " or ".join(sorted({own.absence for row in rows for own in row} - {""}, reverse=True))
    key = "Share with the label"
    yield "holdings", draw_heatmap(panel("Site"), shares, texts, labels, list(held), key, blank)
    yield from draw_curves(labels, run.histograms, "Sensitivity")


def _held(run: Contents) -> dict[str, dict[str, Held]]:
    return {name: _held_by(run, site) for name, site in run.metrics["sites"].items()}


def _counted_in_test(run: Contents) -> bool:
    """Under cross-validation all is tested once. Under privacy, noise drowns the training data's shares."""
    return bool(run.folds or run.metrics["privacy"])


def _held_by(run: Contents, site: Mapping[str, Any]) -> dict[str, Held]:
    labels, tested = run.metrics["classes"], site["test"]["per_class"] if site["test"] else {}
    if _counted_in_test(run):
        held = {label: Held(row["support"], row["known"]) for label, row in tested.items()}
    else:
        counts = site["class_counts"]
        held = {label: Held(counts[label], counts[label] + counts[f"not {label}"]) for label in labels}
    if run.is_noised:  # A count of none then proves nothing, and neither does a small one.
        clear = [label for label, row in tested.items() if row["auroc"] is not None]
        return {label: held[label] if label in clear else Held(absence=UNKNOWN) for label in labels}
    if not any(own.known for own in held.values()):
        return dict.fromkeys(labels, Held(absence=UNKNOWN))
    return {
        label: own
        if own.known
        else Held(absence=UNKNOWN if tested and tested[label]["known"] else NOT_RECORDED)
        for label, own in held.items()
    }
