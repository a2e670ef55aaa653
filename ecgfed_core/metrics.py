"""Scores, from counts that sites can release and a server can add."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from ecgfed_core.contracts import Options
from ecgfed_core.data.recording import Floats, Integers

# Scores are binned by log-odds, which stay apart where probabilities crowd against 0 and 1.
BINS = 640
LOG_ODDS_RANGE = 20.0
# The keys of the fractions that `scores_of` gives.
OVERALL_SCORES = ("accuracy", "balanced_accuracy", "macro_f1", "weighted_f1", "g_mean")
CLASS_SCORES = ("recall", "precision", "specificity", "f1", "auroc")


class Tally(Options):
    """`confusion[true][predicted]`, and `histograms[class][0: others, 1: members][bin]`.

    A detector's errors are apart: `missed` beats by true class, and `spurious` ones by predicted class.
    """

    confusion: list[list[int]]
    histograms: list[list[list[int]]] | None = None
    missed: list[int] | None = None
    spurious: list[int] | None = None

    @classmethod
    def count(cls, logits: Floats, labels: Integers, histograms: bool = False) -> "Tally":
        confusion, binned = unfold_cells(cells_of(logits, labels).ravel(), logits.shape[1])
        return cls(confusion=confusion.tolist(), histograms=binned.tolist() if histograms else None)

    @classmethod
    def total(cls, tallies: Sequence["Tally"]) -> "Tally":
        given = {
            key: [part for tally in tallies if (part := getattr(tally, key))] for key in cls.model_fields
        }
        return cls(**{key: np.sum(parts, 0).tolist() for key, parts in given.items() if parts})

    def fits(self, classes: int) -> bool:
        shapes = ((classes, classes), (classes, 2, BINS), (classes,), (classes,))
        try:
            return all(
                part is None or np.shape(part) == shape for (_, part), shape in zip(self, shapes, strict=True)
            )
        except ValueError:
            return False

    def scores(self, classes: Sequence[str]) -> dict[str, Any]:
        confusion = np.array(self.confusion)
        scores = scores_of(confusion, np.array(self.histograms) if self.histograms else None, classes)
        if self.missed and self.spurious and any(self.missed + self.spurious):
            scores["end_to_end"] = _end_to_end(confusion, self.missed, self.spurious, classes)
        return scores


def cells_of(logits: Floats, labels: Integers) -> Integers:
    """Where each row counts: its cell of the confusion matrix, then its bin in each class's histogram."""
    classes, stable = logits.shape[1], np.nan_to_num(logits).astype(np.float64)
    cells = [labels * classes + stable.argmax(1)]
    for label in range(classes):
        bins = np.clip((log_odds(stable, label) / LOG_ODDS_RANGE + 1) * BINS / 2, 0, BINS - 1).astype(
            np.int64
        )
        cells.append(classes**2 + (2 * label + (labels == label)) * BINS + bins)
    return np.stack(cells, 1)


def unfold_cells(cells: Integers, classes: int, weights: Integers | None = None) -> tuple[Integers, Integers]:
    """The confusion matrix and the histograms."""
    counts = np.bincount(cells, weights, classes * (classes + 2 * BINS)).astype(np.int64)
    return counts[: classes**2].reshape(classes, -1), counts[classes**2 :].reshape(classes, 2, BINS)


def scores_of(confusion: Integers, histograms: Integers | None, classes: Sequence[str]) -> dict[str, Any]:
    """Means over classes cover those that occur in the data. What is undefined is None."""
    total, per_class = int(confusion.sum()), {}
    for label, name in enumerate(classes):
        hits, support, called = confusion[label, label], confusion[label].sum(), confusion[:, label].sum()
        per_class[name] = {
            "recall": _ratio(hits, support),
            "precision": _ratio(hits, called),
            "specificity": _ratio(total - support - called + hits, total - support),
            "f1": _ratio(2 * hits, support + called),
            "auroc": None if histograms is None else _auroc(*histograms[label]),
            "support": int(support),
        }
    present: list[dict[str, Any]] = [row for row in per_class.values() if row["support"]]
    recalls = [row["recall"] for row in present]
    return {
        "accuracy": _ratio(np.trace(confusion), total),
        "balanced_accuracy": fmean(recalls) if present else None,
        "macro_f1": fmean(row["f1"] for row in present) if present else None,
        "weighted_f1": _ratio(sum(row["f1"] * row["support"] for row in present), total),
        "g_mean": float(np.prod(recalls) ** (1 / len(recalls))) if present else None,
        "confusion": confusion.tolist(),
        "per_class": per_class,
    }


def _end_to_end(
    confusion: Integers, missed: list[int], spurious: list[int], classes: Sequence[str]
) -> dict[str, Any]:
    """The scores when "no beat" is one more class, which is never the right answer."""
    widened = np.block([[confusion, np.array(missed)[:, None]], [np.array([*spurious, 0])]])
    scores = scores_of(widened, None, [*classes, ""])
    per_class = {
        name: {key: scores["per_class"][name][key] for key in ("recall", "precision", "f1")}
        for name in classes
    }
    return {
        "missed": sum(missed),
        "spurious": sum(spurious),
        "accuracy": scores["accuracy"],
        "per_class": per_class,
    }


def threshold_for(tallies: Iterable[Tally], label: int, specificity: float) -> float | None:
    """The log-odds above which to call a class, for the most recall at this specificity or better.

    Only sites that have cases count: other hospitals' controls can be easy for the wrong reason.
    """
    held = [tally.histograms[label] for tally in tallies if tally.histograms]
    controls, cases = np.array([own for own in held if any(own[1])], np.int64).reshape(-1, 2, BINS).sum(0)
    if not controls.any():
        return None
    centres = ((2 * np.arange(BINS) + 1) / BINS - 1) * LOG_ODDS_RANGE
    # A new control falls under the k-th of n with chance k / (n + 1), which is Weibull's quantile.
    lowest = np.quantile(np.repeat(centres, controls), specificity, method="weibull")
    # Any threshold up to the next case finds the same ones. Halfway spares the controls of an easy class.
    found = centres[(cases > 0) & (centres > lowest)]
    return float((lowest + found[0]) / 2 if len(found) else lowest)


def log_odds(logits: np.ndarray, label: int) -> np.ndarray:
    odds: np.ndarray = logits[:, label] - np.logaddexp.reduce(np.delete(logits, label, 1), axis=1)
    return odds


def _auroc(others: Integers, members: Integers) -> float | None:
    beaten = np.cumsum(others) - others / 2
    return _ratio(members @ beaten, members.sum() * others.sum())


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
