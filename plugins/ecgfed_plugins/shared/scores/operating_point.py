"""What an operating point achieved on test patients, beside what was asked of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ecgfed_plugins.shared.scores.intervals import Z
from ecgfed_plugins.shared.scores.tally import scores_of


def achieved(metrics: Mapping[str, Any], label: str, specificity: float) -> dict[str, Any]:
    """At the sites that have the class, together and each. Other sites' controls would flatter it."""
    held = {
        name: site["test"]
        for name, site in metrics["sites"].items()
        if site["test"] and _has(site, label, noised=bool(metrics["privacy"]))
    }

    def outcome(tests: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        if any("noise" in test for test in tests):
            return _under_noise(tests, label, specificity)
        classes, confusions = metrics["classes"], [test["confusion"] for test in tests]
        confusion = np.array(confusions, np.int64).reshape(-1, len(classes), len(classes)).sum(0)
        row = scores_of(confusion, None, classes)["per_class"][label]
        return {
            "specificity": row["specificity"],
            "recall": row["recall"],
            "controls": int(confusion.sum()) - row["support"],
            "cases": row["support"],
            "met": None if row["specificity"] is None else row["specificity"] >= specificity,
        }

    sites = {name: outcome([test]) for name, test in held.items()}
    point = {"label": label, "asked_specificity": specificity, **outcome(list(held.values())), "sites": sites}
    return point | ({"noised": True} if "noise" in metrics.get("test", ()) else {})


def _under_noise(tests: Sequence[Mapping[str, Any]], label: str, asked: float) -> dict[str, Any]:
    """From the sites' own scores, since their displayed counts are cut off at zero."""
    rows = [test["per_class"][label] for test in tests]
    cases = np.array([row["support"] for row in rows])
    controls = np.maximum([np.sum(test["confusion"]) for test in tests] - cases, 1)
    specificity = float(np.average([row["specificity"] for row in rows], weights=controls))
    noises = [test["noise"]["per_class"][label]["specificity"] for test in tests]
    noise = float(np.linalg.norm(controls * noises) / controls.sum())
    return {
        "specificity": specificity,
        "recall": float(np.average([row["recall"] for row in rows], weights=cases.clip(1))),
        "controls": int(controls.sum()),
        "cases": int(cases.sum()),
        "met": specificity >= asked if abs(specificity - asked) > Z * noise else None,
    }


def _has(site: Mapping[str, Any], label: str, noised: bool) -> bool:
    if "noise" in site["test"]:
        return all(site["test"]["per_class"][label][key] is not None for key in ("recall", "specificity"))
    trained_on = 0 if noised else site.get("class_counts", {}).get(label, 0)
    return bool(trained_on or site["test"]["per_class"][label]["support"])


def describe_operating_point(point: Mapping[str, Any]) -> str:
    label, asked = point["label"], f"specificity {point['asked_specificity']:g}"
    if point["specificity"] is None:
        why = "the noise swamps its cases" if "noised" in point else f"no site with {label} has test controls"
        return f"The operating point for {label} ({asked}) is untested: {why}."
    if point["met"] is None:
        return (
            f"The operating point for {label} ({asked}) reached {point['specificity']:.3f}, "
            "and the noise hides whether it was met."
        )
    names = list(point["sites"])
    where = ", ".join(names) if len(names) <= 3 else f"the {len(names)} sites that have it"
    recall = f" Recall there is {point['recall']:.3f} on {point['cases']:,} cases." if point["cases"] else ""
    under = sum(site["met"] is False for site in point["sites"].values())
    some = f" It was missed at {under} of those sites." if under and len(names) > 1 else ""
    # Enough digits that a near miss does not read as the figure asked.
    digits = next((n for n in range(3, 9) if round(point["specificity"], n) < point["asked_specificity"]), 3)
    return (
        f"The operating point for {label} was {'met' if point['met'] else 'MISSED'}: {asked} was asked, and "
        f"{point['specificity']:.{digits}f} reached on {point['controls']:,} test controls at {where}."
        f"{recall}{some}"
    )
