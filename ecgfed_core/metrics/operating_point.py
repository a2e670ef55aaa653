"""What an operating point achieved on test patients, beside what was asked of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ecgfed_core.metrics.tally import scores_of


def achieved(metrics: Mapping[str, Any], label: str, specificity: float) -> dict[str, Any]:
    """At the sites that have the class, together and each. Other sites' controls would flatter it."""
    held = {
        name: site["test"]["confusion"]
        for name, site in metrics["sites"].items()
        if site["test"] and _has(site, label, noised=bool(metrics["privacy"]))
    }

    def outcome(confusions: Sequence[list[list[int]]]) -> dict[str, Any]:
        classes = metrics["classes"]
        confusion = np.array(confusions, np.int64).reshape(-1, len(classes), len(classes)).sum(0)
        row = scores_of(confusion, None, classes)["per_class"][label]
        return {
            "specificity": row["specificity"],
            "recall": row["recall"],
            "controls": int(confusion.sum()) - row["support"],
            "cases": row["support"],
            "met": None if row["specificity"] is None else row["specificity"] >= specificity,
        }

    sites = {name: outcome([confusion]) for name, confusion in held.items()}
    return {"label": label, "asked_specificity": specificity, **outcome(list(held.values())), "sites": sites}


def _has(site: Mapping[str, Any], label: str, noised: bool) -> bool:
    trained_on = 0 if noised else site.get("class_counts", {}).get(label, 0)
    return bool(trained_on or site["test"]["per_class"][label]["support"])
