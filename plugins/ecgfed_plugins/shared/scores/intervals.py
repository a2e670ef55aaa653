"""95% intervals from resampling whole patients, and none where the patients are too few."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ecgfed_core import stream
from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.shared.scores.count_intervals import FEWEST_PATIENTS, LEVEL, Z, plausible, too_few
from ecgfed_plugins.shared.scores.score_counts import area_under_roc, places
from ecgfed_plugins.shared.scores.tally import OVERALL_SCORES, log_odds, scores_of

__all__ = [
    "FEWEST_PATIENTS",
    "LEVEL",
    "Z",
    "interval",
    "intervals_of",
    "noise_intervals",
    "resamplings",
    "too_few",
]

RESAMPLES = 500
# The groups of patients that each score of a class rests on.
_RESTS_ON = {
    "recall": ("cases",),
    "precision": ("called", "cases", "controls"),
    "specificity": ("controls",),
    "f1": ("cases", "controls"),
    "auroc": ("cases", "controls"),
}
_MEANS_OVER_CLASSES = ("balanced_accuracy", "macro_f1", "g_mean")


def intervals_of(
    logits: Floats, labels: Integers, patients: Integers, classes: Sequence[str]
) -> dict[str, Any] | None:
    """An interval or None for each score, and in `withheld` a sentence on those that are None."""
    if not len(labels):
        return None
    owners = np.unique(patients, return_inverse=True)[1]
    count, called = int(owners.max()) + 1, logits.argmax(1)
    whole, *draws = _resampled(logits, labels, owners, classes)
    per_class, sizes = {}, {}
    for label, name in enumerate(classes):
        groups = {"cases": labels == label, "controls": labels != label, "called": called == label}
        sizes[name] = {group: len(np.unique(owners[rows])) for group, rows in groups.items()}
        per_class[name] = {
            key: interval(
                whole["per_class"][name][key],
                [draw["per_class"][name][key] for draw in draws],
                [sizes[name][group] for group in needed],
                None if key == "f1" else [int(groups[group].sum()) for group in needed],
                is_area=key == "auroc",
            )
            for key, needed in _RESTS_ON.items()
        }
    rarest = min(own["cases"] for own in sizes.values() if own["cases"])
    overall = {
        key: interval(
            whole[key],
            [draw[key] for draw in draws],
            [rarest if key in _MEANS_OVER_CLASSES else count],
            [len(labels)] if key == "accuracy" else None,
        )
        for key in OVERALL_SCORES
    }
    withheld = too_few(count, sizes)
    return {"level": LEVEL, "patients": count, **overall, "per_class": per_class, "withheld": withheld}


def interval(
    value: float | None,
    draws: Sequence[float | None],
    patients: Sequence[int],
    rows: Sequence[int] | None,
    is_area: bool = False,
) -> list[float] | None:
    """The middle of the draws, for a score that rests on groups of so many patients and rows.

    Resampling cannot draw a mistake that was never seen: 12 cases, all found, would give 1 to 1. So a share
    of the first group, or an area between two, gets at least the interval that independent rows would.
    Any score that did not vary at all gets that of its patients.
    """
    if value is None or min(patients) < FEWEST_PATIENTS:
        return None
    ends = np.quantile([draw for draw in draws if draw is not None], [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    if sizes := patients if np.ptp(ends) < 1e-9 else rows:
        ends = np.r_[ends, plausible(value, sizes, is_area)]
    return [float(ends.min()), float(ends.max())]


def _resampled(
    logits: Floats, labels: Integers, owners: Integers, classes: Sequence[str]
) -> list[dict[str, Any]]:
    """The scores of the patients as they are, and then of each resampling."""
    count, width = int(owners.max()) + 1, len(classes)
    tables = [(labels * width + logits.argmax(1), width**2)]
    for label in range(width):
        place = places(log_odds(logits, label), labels == label)
        tables.append((2 * place + (labels == label), 2 * int(place.max()) + 2))
    # A patient's rows in one cell are weighted together, which spares most of the work on beats.
    grouped = []
    for cells, size in tables:
        pairs, repeats = np.unique(cells * count + owners, return_counts=True)
        grouped.append((*np.divmod(pairs, count), repeats, size))

    def scores(weights: Integers) -> dict[str, Any]:
        confusion, *ordered = (
            np.bincount(cells, weights[owner] * repeats, size) for cells, owner, repeats, size in grouped
        )
        areas = [area_under_roc(counts[::2], counts[1::2]) for counts in ordered]
        return scores_of(confusion.astype(np.int64).reshape(width, width), areas, classes)

    return [scores(np.ones(count, np.int64)), *map(scores, resamplings(count))]


def resamplings(count: int) -> Iterator[Integers]:
    """How often each of so many patients is drawn, for each resampling."""
    rng = stream(0, "intervals")
    return (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))


def noise_intervals(test: Mapping[str, Any], are_fractions: bool) -> dict[str, Any]:
    """For noised scores, in the form of those from resampling: where the exact scores may lie."""

    def around(scores: Mapping[str, Any], noises: Mapping[str, Any]) -> dict[str, Any]:
        limits = (0, 1) if are_fractions else (-np.inf, np.inf)
        return {
            key: np.clip([scores[key] - Z * noise, scores[key] + Z * noise], *limits).tolist()
            if noise
            else None
            for key, noise in noises.items()
            if key not in ("per_class", "swamped")
        }

    rows = test["noise"].get("per_class", {})
    per_class = {name: around(test["per_class"][name], noises) for name, noises in rows.items()}
    return {"level": LEVEL, **around(test, test["noise"]), "per_class": per_class}
