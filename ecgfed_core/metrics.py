"""Scores, from counts that sites can release and a server can add."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from ecgfed_core.contracts import Options
from ecgfed_core.data.recording import Floats, Integers

# Scores are binned by log-odds, which stay apart where probabilities crowd against 0 and 1.
BINS = 640
LOG_ODDS_RANGE = 20.0


class Tally(Options):
    """`confusion[true][predicted]`, and `histograms[class][0: others, 1: members][bin]`."""

    confusion: list[list[int]]
    histograms: list[list[list[int]]] | None = None

    @classmethod
    def count(cls, logits: Floats, labels: Integers, histograms: bool = False) -> "Tally":
        classes = logits.shape[1]
        logits = np.nan_to_num(logits).astype(np.float64)
        confusion = np.bincount(labels * classes + logits.argmax(1), minlength=classes**2).reshape(
            classes, -1
        )
        binned = (
            [_histogram(logits, labels, label).tolist() for label in range(classes)] if histograms else None
        )
        return cls(confusion=confusion.tolist(), histograms=binned)

    @classmethod
    def total(cls, tallies: Sequence["Tally"]) -> "Tally":
        binned = [tally.histograms for tally in tallies if tally.histograms]
        return cls(
            confusion=np.sum([tally.confusion for tally in tallies], 0).tolist(),
            histograms=np.sum(binned, 0).tolist() if binned else None,
        )

    def fits(self, classes: int) -> bool:
        try:
            shapes = (np.shape(self.confusion), np.shape(self.histograms or []))
        except ValueError:
            return False
        return shapes[0] == (classes, classes) and shapes[1] in ((0,), (classes, 2, BINS))

    def scores(self, classes: Sequence[str]) -> dict[str, Any]:
        """Means over classes cover those that occur in the data. What is undefined is None."""
        confusion = np.array(self.confusion)
        total = int(confusion.sum())
        per_class = {}
        for label, name in enumerate(classes):
            hits, support, called = confusion[label, label], confusion[label].sum(), confusion[:, label].sum()
            per_class[name] = {
                "recall": _ratio(hits, support),
                "precision": _ratio(hits, called),
                "specificity": _ratio(total - support - called + hits, total - support),
                "f1": _ratio(2 * hits, support + called),
                "auroc": _auroc(*np.array(self.histograms[label])) if self.histograms else None,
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
            "confusion": self.confusion,
            "per_class": per_class,
        }


def ranking_error(scores: Floats, labels: Integers) -> float:
    """One minus the mean AUROC of the classes in `labels`, of which there must be two. For small samples."""
    errors = []
    for label in np.unique(labels):
        members, others = scores[labels == label, label, None], scores[labels != label, label]
        errors.append(np.mean(members < others) + np.mean(members == others) / 2)
    return float(np.mean(errors))


def log_odds(logits: np.ndarray, label: int) -> np.ndarray:
    odds: np.ndarray = logits[:, label] - np.logaddexp.reduce(np.delete(logits, label, 1), axis=1)
    return odds


def _histogram(logits: np.ndarray, labels: Integers, label: int) -> Integers:
    bins = np.clip((log_odds(logits, label) / LOG_ODDS_RANGE + 1) * BINS / 2, 0, BINS - 1).astype(np.int64)
    return np.bincount((labels == label) * BINS + bins, minlength=2 * BINS).reshape(2, BINS)


def _auroc(others: Integers, members: Integers) -> float | None:
    beaten = np.cumsum(others) - others / 2
    return _ratio(members @ beaten, members.sum() * others.sum())


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
