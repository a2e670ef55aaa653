"""An operating point: the threshold that it asks for, and what that achieved on test patients."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from ecgfed_core.contracts import Options
from ecgfed_plugins.shared.scores.count_intervals import FEWEST_PATIENTS, Z, plausible
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts
from ecgfed_plugins.shared.scores.tally import ratio

Table = Mapping[str, Any]


class OperatingPoint(Options):
    label: str | None = Field(None, description="Whose threshold is chosen; else every label's.")
    specificity: float | None = Field(
        None, gt=0, lt=1, description="The least allowed, at the sites that have cases of it."
    )
    sensitivity: float | None = Field(None, gt=0, lt=1, description="The least allowed, in its place.")

    @model_validator(mode="after")
    def _fixes_one(self) -> Self:
        if not (self.specificity or self.sensitivity):
            raise ValueError("give a specificity or a sensitivity, as in specificity = 0.9")
        if self.specificity and self.sensitivity:
            raise ValueError('one threshold cannot fix both specificity and sensitivity. Set one to "none"')
        return self

    def threshold(self, sites: Iterable[ScoreCounts | None]) -> float | None:
        """Only sites that have cases count: other hospitals' controls can be easy for the wrong reason."""
        counts = ScoreCounts.total(own for own in sites if own and any(own.cases))
        if self.sensitivity:
            return counts.threshold_at_sensitivity(self.sensitivity)
        return counts.threshold_at_specificity(self.specificity or 0)


def achieved(
    metrics: Table, label: str, specificity: float | None = None, sensitivity: float | None = None
) -> dict[str, Any]:
    """At the sites that have the class, together and each. Other sites' controls would flatter it."""
    # A site's own model has its own thresholds.
    tests = {name: site.get("shared_test") or site["test"] for name, site in metrics["sites"].items()}
    held = {
        name: test
        for name, test in tests.items()
        if test and _has(metrics["sites"][name], test, label, noised=bool(metrics["privacy"]))
    }

    def outcome(tests: Sequence[Table]) -> dict[str, Any]:
        return _outcome(
            tests, label, "specificity" if specificity else "recall", specificity or sensitivity or 0
        )

    sites = {name: outcome([test]) for name, test in held.items()}
    asked = {"label": label, "asked_specificity": specificity, "asked_sensitivity": sensitivity}
    point = {**asked, **outcome(list(held.values())), "sites": sites}
    return point | ({"noised": True} if "noise" in metrics.get("test", ()) else {})


def _outcome(tests: Sequence[Table], label: str, fixed: str, asked: float) -> dict[str, Any]:
    """From the sites' rates, since under noise their displayed counts are cut off at zero."""
    rows, noised = [test["per_class"][label] for test in tests], any("noise" in test for test in tests)
    cases = np.array([row["support"] for row in rows], np.int64)
    known = [
        row["known"] if "known" in row else np.sum(test["confusion"])
        for row, test in zip(rows, tests, strict=True)
    ]
    sizes = {"recall": cases.clip(noised), "specificity": (known - cases).clip(noised)}
    right = {key: size @ np.array([_rate(row, key) or 0 for row in rows]) for key, size in sizes.items()}
    found, cleared = (float(own) if noised else round(own) for own in right.values())
    positive, negative = (int(size.sum()) for size in sizes.values())
    shares = {
        "specificity": (cleared, negative),
        "recall": (found, positive),
        "ppv": (found, found + negative - cleared),
        "npv": (cleared, cleared + positive - found),
    }
    rates = {key: ratio(*share) for key, share in shares.items()}
    met = None if (reached := rates[fixed]) is None else reached >= asked
    if noised and reached is not None:
        noises = [_rate(test["noise"]["per_class"][label], fixed) for test in tests]
        noise = np.linalg.norm(sizes[fixed] * noises) / sizes[fixed].sum()
        met = met if abs(reached - asked) > Z * noise else None
    outcome: dict[str, Any] = {**rates, "controls": negative, "cases": positive, "met": met}
    patients = sum((test.get("intervals") or {}).get("patients", 0) for test in tests)
    # A patient's beats are too much alike for an interval that takes rows to be independent.
    if patients and not noised and all(test.get("unit") == "record" for test in tests):
        worth = min(patients / max(positive + negative, 1), 1)
        outcome["intervals"] = {
            key: plausible(part / whole, [whole * worth]) if whole * worth >= FEWEST_PATIENTS else None
            for key, (part, whole) in shares.items()
        }
    return outcome


def _rate(row: Table, key: str) -> Any:
    """A label's table has the clinic's word for recall."""
    return row[key] if key in row else row["sensitivity"]


def _has(site: Table, test: Table, label: str, noised: bool) -> bool:
    if "noise" in test:
        return all(_rate(test["per_class"][label], key) is not None for key in ("recall", "specificity"))
    trained_on = 0 if noised else site.get("class_counts", {}).get(label, 0)
    return bool(trained_on or test["per_class"][label]["support"])


def points_in(metrics: Table) -> list[Table]:
    """What each operating point of a run or a fold achieved, whatever its task."""
    return (
        [metrics["operating_point"]] if "operating_point" in metrics else metrics.get("operating_points", [])
    )


def describe_operating_point(point: Table) -> str:
    label, by_cases = point["label"], bool(point.get("asked_sensitivity"))
    rate, side = ("sensitivity", "cases") if by_cases else ("specificity", "controls")
    least, reached = point[f"asked_{rate}"], point["recall" if by_cases else rate]
    asked = f"{rate} {least:g}"
    if reached is None:
        why = "the noise swamps its cases" if "noised" in point else f"no site with {label} has test {side}"
        return f"The operating point for {label} ({asked}) is untested: {why}."
    if point["met"] is None:
        return (
            f"The operating point for {label} ({asked}) reached {reached:.3f}, "
            "and the noise hides whether it was met."
        )
    names = list(point["sites"])
    where = ", ".join(names) if len(names) <= 3 else f"the {len(names)} sites that have it"
    title, key, others = (
        ("Specificity", "specificity", "controls") if by_cases else ("Recall", "recall", "cases")
    )
    other = f" {title} there is {point[key]:.3f} on {point[others]:,} {others}." if point[others] else ""
    if point.get("ppv") is not None and point.get("npv") is not None:
        other += f" The positive predictive value is {point['ppv']:.3f}, and the negative {point['npv']:.3f}."
    under = sum(site["met"] is False for site in point["sites"].values())
    some = f" It was missed at {under} of those sites." if under and len(names) > 1 else ""
    # Enough digits that a near miss does not read as the figure asked.
    digits = next((n for n in range(3, 9) if round(reached, n) < least), 3)
    return (
        f"The operating point for {label} was {'met' if point['met'] else 'MISSED'}: {asked} was asked, and "
        f"{reached:.{digits}f} reached on {point[side]:,} test {side} at {where}.{other}{some}"
    )
