"""The numbers that a comparison takes from one run's `metrics.json`."""

from collections.abc import Mapping
from math import sqrt
from statistics import fmean
from typing import Any

from ecgfed_plugins.commands.report.scoring import OF_MEAN, Scoring

# For each score, the rule that ignores the ECG and that a model has to beat.
CHANCE = {
    "balanced_accuracy": "Chance",
    "accuracy": "Always the commonest class",
    "macro_auroc": "Chance",
    "macro_average_precision": "Chance",
    "mae": "Predicting the mean",
    "rmse": "Predicting the mean",
}


def figures_of(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    traffic, leading = metrics["traffic"], Scoring.of(metrics).leading
    return {
        **class_figures(metrics),
        **metrics["test"],
        **{kind: own["test"][leading] for kind, own in metrics.get("baselines", {}).items()},
        **{by_chance(key): level for key, level in _chance_levels(metrics).items()},
        # Without the start, which the first run of a sweep pays for all.
        "seconds": metrics.get("seconds_in_rounds", metrics["seconds"]),
        "upload_megabytes": traffic["upload_bytes"] / 1e6,
        "upload_bytes_per_weight": traffic["upload_bytes_per_weight"],
    }


def by_chance(key: str) -> str:
    """The figure that holds a score's level by `CHANCE`."""
    return f"{key} by chance"


def class_figures(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    """The mean AUROC, then each class's or label's own AUROC and recall."""
    targets = Scoring.of(metrics).targets
    if targets not in ("class", "labels"):
        return {}
    rows, recall = metrics["test"]["per_class"], "recall" if targets == "class" else "sensitivity"
    areas = [row["auroc"] for row in rows.values() if row["auroc"] is not None]
    return {
        "macro_auroc": fmean(areas) if areas else None,
        **{f"auroc_{name}": row["auroc"] for name, row in rows.items()},
        **{f"recall_{name}": row[recall] for name, row in rows.items()},
    }


def _chance_levels(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    """On this run's test set, over the classes or labels that its own means cover."""
    test, targets = metrics["test"], Scoring.of(metrics).targets
    if targets == "class":
        counts = [row["support"] for row in test["per_class"].values()]
        # In noised scores, a class may have a count and yet no recall.
        if scored := sum(row["recall"] is not None for row in test["per_class"].values()):
            return {"balanced_accuracy": 1 / scored, "accuracy": max(counts) / sum(counts)}
    elif targets == "labels":
        judged = [row for row in test["per_class"].values() if row["auroc"] is not None and row["known"]]
        if shares := [row["support"] / row["known"] for row in judged]:
            return {"macro_auroc": 0.5, "macro_average_precision": fmean(shares)}
    elif targets == "number":
        unexplained = 0 if None in (test["r2"], test["rmse"]) else 1 - test["r2"]
        return {"mae": test[OF_MEAN], "rmse": test["rmse"] / sqrt(unexplained) if unexplained > 0 else None}
    return {}
