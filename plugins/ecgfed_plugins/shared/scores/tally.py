"""What a site counts on held-out rows of several classes, and the scores that follow."""

from collections.abc import Sequence
from math import comb
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import field_validator

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Floats, Integers, Options
from ecgfed_plugins.shared.scores.count_intervals import ClassSize, Size, class_intervals
from ecgfed_plugins.shared.scores.reliability import Reliability, reliability_scores
from ecgfed_plugins.shared.scores.score_counts import Doubles, ScoreCounts
from ecgfed_plugins.shared.scores.sums import total_of

# The keys of the fractions that `scores_of` gives.
OVERALL_SCORES = ("accuracy", "balanced_accuracy", "macro_f1", "weighted_f1", "g_mean")
SCORES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "g_mean": "G-mean",
}
_MEANS = dict.fromkeys(OVERALL_SCORES) | {"balanced_accuracy": "recall", "macro_f1": "f1"}
CLASS_SCORES = ("recall", "precision", "specificity", "f1", "auroc")
# Of one site, so that no sum over sites overflows.
MOST_ROWS = 2**40
# Older checkpoints hold, for each class, controls and cases in bins of log-odds with these centres.
_FIXED_BINS = (np.arange(640) - 319.5) / 16


class Tally(Options):
    """`confusion[true][predicted]`, and in `histograms` each class's log-odds against the rest.

    `margin` is how far the operating point's class leads its best rival, since that decides the answer.
    `pairs` are for the calibration, and `everyone` and `sizes` for the intervals.
    A detector's errors are apart: `missed` beats by true class, and `spurious` ones by predicted class.
    """

    confusion: list[list[int]]
    histograms: list[ScoreCounts] | None = None
    margin: ScoreCounts | None = None
    pairs: list[ScoreCounts] | None = None
    reliability: list[Reliability] | None = None
    everyone: Size | None = None
    sizes: list[ClassSize] | None = None
    missed: list[int] | None = None
    spurious: list[int] | None = None

    @field_validator("histograms", mode="before")
    @classmethod
    def _from_fixed_bins(cls, histograms: Any) -> Any:
        if not (isinstance(histograms, list) and histograms and isinstance(histograms[0], list)):
            return histograms
        counts = np.array(histograms)
        if counts.shape[1:] != (2, len(_FIXED_BINS)) or counts.dtype.kind != "i":
            raise ValueError("the histograms are misshapen")
        return [ScoreCounts.tabulate(_FIXED_BINS, *own) for own in counts]

    @classmethod
    def count(cls, logits: Floats, labels: Integers, histograms: bool = False) -> Tally:
        classes = logits.shape[1]
        confusion = np.bincount(labels * classes + answers(logits), minlength=classes**2)
        columns = (ScoreCounts.of(log_odds(logits, label), labels == label) for label in range(classes))
        return cls(
            confusion=confusion.reshape(classes, -1).tolist(),
            histograms=list(columns) if histograms else None,
        )

    @classmethod
    def total(cls, tallies: Sequence[Tally]) -> Tally:
        total: Tally = total_of(tallies)
        return total

    def fits(self, classes: int) -> bool:
        lists = (self.confusion, *self.confusion, self.histograms, self.missed, self.spurious)
        columns = [*(self.histograms or ()), *(self.pairs or ()), self.margin or ScoreCounts()]
        rows = max(sum(column.controls) + sum(column.cases) for column in columns)
        return (
            rows <= MOST_ROWS
            and all(part is None or len(part) == classes for part in (*lists, self.reliability, self.sizes))
            and (self.pairs is None or len(self.pairs) == comb(classes, 2))
        )

    def scores(self, classes: Sequence[str]) -> dict[str, Any]:
        confusion = np.array(self.confusion)
        scores = scores_of(confusion, [column.auroc() for column in self.histograms or ()], classes)
        if self.reliability:
            scores |= reliability_scores(self.reliability, classes)
        if self.everyone and self.sizes:
            scores["intervals"] = class_intervals(scores, self.everyone, self.sizes, _MEANS)
        if self.missed and self.spurious and any(self.missed + self.spurious):
            scores["end_to_end"] = _end_to_end(confusion, self.missed, self.spurious, classes)
        return scores


def scores_of(
    confusion: Integers, areas: Sequence[float | None] | None, classes: Sequence[str]
) -> dict[str, Any]:
    """Means over classes cover those that occur in the data. What is undefined is None."""
    total, per_class = int(confusion.sum()), {}
    for label, name in enumerate(classes):
        hits, support, called = confusion[label, label], confusion[label].sum(), confusion[:, label].sum()
        per_class[name] = {
            "recall": ratio(hits, support),
            "precision": ratio(hits, called),
            "specificity": ratio(total - support - called + hits, total - support),
            "f1": ratio(2 * hits, support + called),
            "auroc": areas[label] if areas else None,
            "support": int(support),
        }
    present: list[dict[str, Any]] = [row for row in per_class.values() if row["support"]]
    recalls = [row["recall"] for row in present]
    return {
        "accuracy": ratio(np.trace(confusion), total),
        "balanced_accuracy": fmean(recalls) if present else None,
        "macro_f1": fmean(row["f1"] for row in present) if present else None,
        "weighted_f1": ratio(sum(row["f1"] * row["support"] for row in present), total),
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


def pool_beats(logits: Floats, records: Integers) -> Floats:
    """A row for each record, numbered from 0: the log of its beats' mean probabilities.

    It stays in logs and in double precision, so that neither sure nor unsure records tie. NaN stays NaN.
    """
    sums = np.full((records.max(initial=-1) + 1, logits.shape[1]), -np.inf)
    with np.errstate(invalid="ignore"):
        np.logaddexp.at(sums, records, log_softmax(logits))
    pooled: Floats = sums - np.log(np.bincount(records))[:, None]
    return pooled


def log_softmax(logits: np.ndarray) -> Doubles:
    exact = logits.astype(np.float64)
    exact -= exact.max(1, keepdims=True)
    return np.asarray(exact - np.logaddexp.reduce(exact, 1, keepdims=True))


def answers(logits: Floats) -> Integers:
    called: Integers = _checked(logits).argmax(1)
    return called


def log_odds(logits: np.ndarray, label: int) -> Doubles:
    """In double precision, in which they stay apart where probabilities crowd against 0, 1 or each other."""
    exact = _checked(logits).astype(np.float64)
    odds: Doubles = exact[:, label] - np.logaddexp.reduce(np.delete(exact, label, 1), axis=1)
    return odds


def margin_of(logits: np.ndarray, label: int) -> Doubles:
    """Positive just where the class is the answer. Among three or more, its log-odds need not be."""
    exact = _checked(logits).astype(np.float64)
    margin: Doubles = exact[:, label] - np.delete(exact, label, 1).max(1)
    return margin


def _checked(logits: np.ndarray) -> np.ndarray:
    """Minus infinity rules a class out. NaN and plus infinity are no answer."""
    if not np.isfinite(logits.max(1)).all():
        raise EcgfedError(
            "The model's outputs are not finite, so they cannot be scored: its training diverged. "
            "Train again with a lower train.learning_rate, or set train.clip_norm."
        )
    return logits


def ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
