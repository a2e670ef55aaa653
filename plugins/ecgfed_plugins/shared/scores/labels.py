"""What a site counts on held-out records with several labels, and the scores that follow."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.contracts import Integers, Options, Predictions, Statistics
from ecgfed_plugins.shared.scores.count_intervals import ClassSize, Size, class_intervals
from ecgfed_plugins.shared.scores.intervals import LEVEL, interval, resamplings, too_few
from ecgfed_plugins.shared.scores.reliability import Reliability, reliability_scores
from ecgfed_plugins.shared.scores.score_counts import (
    Count,
    Doubles,
    ScoreCounts,
    area_under_roc,
    average_precision,
    places,
)
from ecgfed_plugins.shared.scores.sums import total_of
from ecgfed_plugins.shared.scores.tally import ratio

MACRO_SCORES = {
    "macro_auroc": "Macro AUROC",
    "macro_average_precision": "Macro average precision",
    "macro_f1": "Macro F1",
    "macro_sensitivity": "Macro sensitivity",
    "macro_specificity": "Macro specificity",
}
# The groups of patients that each score of a label rests on.
_RESTS_ON = {
    "auroc": ("cases", "controls"),
    "average_precision": ("cases", "controls"),
    "f1": ("cases", "controls"),
    "sensitivity": ("cases",),
    "specificity": ("controls",),
    "precision": ("called", "cases", "controls"),
}


class LabelTally(Options):
    """For each label, over the records where it is known: its log-odds, and `calls[2 * present + called]`."""

    histograms: list[ScoreCounts]
    calls: list[list[Count]]
    reliability: list[Reliability] | None = None
    everyone: Size | None = None
    sizes: list[ClassSize] | None = None

    @classmethod
    def count(cls, predictions: Predictions, in_full: bool = False) -> Self:
        columns = [_known(predictions, label) for label in range(predictions.outputs.shape[1])]
        more: dict[str, Any] = {}
        if in_full:
            patients, probabilities = predictions.patients, sigmoid(predictions.as_read).T
            more = {
                "reliability": [
                    Reliability.count(own[known], present)
                    for own, (known, _, present, _) in zip(probabilities, columns, strict=True)
                ],
                "everyone": Size.of(patients),
                "sizes": [ClassSize.of(patients[known], *sides) for known, _, *sides in columns],
            }
        return cls(
            histograms=[ScoreCounts.of(scores, present) for _, scores, present, _ in columns],
            calls=[
                np.bincount(2 * present + called, minlength=4).tolist() for *_, present, called in columns
            ],
            **more,
        )

    @classmethod
    def total(cls, statistics: Sequence[Statistics], labels: int) -> Self:
        tallies = [cls.model_validate(own) for own in statistics]
        if any(np.shape(own.calls) != (labels, 4) or len(own.histograms) != labels for own in tallies):
            raise ValueError("the counts are of another number of labels")
        total: Self = total_of([cls(histograms=[ScoreCounts()] * labels, calls=[[0] * 4] * labels), *tallies])
        return total

    def scores(self, labels: Sequence[str]) -> dict[str, Any]:
        rows = zip(labels, self.histograms, self.calls, strict=True)
        scores = _with_means(
            {name: _scores(np.array(own.controls), np.array(own.cases), calls) for name, own, calls in rows}
        )
        if self.reliability:
            scores |= reliability_scores(self.reliability, labels)
        if self.everyone and self.sizes:
            means = {key: key.removeprefix("macro_") for key in MACRO_SCORES}
            scores["intervals"] = class_intervals(scores, self.everyone, self.sizes, means)
        return scores


def sigmoid(logits: NDArray[Any]) -> Doubles:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))


def label_intervals(predictions: Predictions, labels: Sequence[str]) -> dict[str, Any] | None:
    """An interval or None for each score, from resampling whole patients."""
    if not len(predictions.patients):
        return None
    owners = np.unique(predictions.patients, return_inverse=True)[1]
    count, tables, patients, rows = int(owners.max()) + 1, {}, {}, {}
    for label, name in enumerate(labels):
        known, scores, present, called = _known(predictions, label)
        tables[name] = (owners[known], 2 * places(scores, present) + present, 2 * present + called)
        groups = {"cases": present, "controls": ~present, "called": called}
        patients[name] = {key: len(np.unique(owners[known][chosen])) for key, chosen in groups.items()}
        rows[name] = {key: int(chosen.sum()) for key, chosen in groups.items()}

    def scores_of(weights: Integers) -> dict[str, Any]:
        per_label = {}
        for name, (owner, place, call) in tables.items():
            ordered = np.bincount(place, weights[owner], 2 * (place.max(initial=0) // 2 + 1))
            per_label[name] = _scores(
                ordered[::2], ordered[1::2], np.bincount(call, weights[owner], 4).tolist()
            )
        return _with_means(per_label)

    whole, draws = scores_of(np.ones(count, np.int64)), [scores_of(own) for own in resamplings(count)]
    per_class = {
        name: {
            key: interval(
                whole["per_class"][name][key],
                [draw["per_class"][name][key] for draw in draws],
                [patients[name][group] for group in needed],
                None if key in ("f1", "average_precision") else [rows[name][group] for group in needed],
                is_area=key == "auroc",
            )
            for key, needed in _RESTS_ON.items()
        }
        for name in labels
    }
    rarest = min((min(own["cases"], own["controls"]) for own in patients.values() if own["cases"]), default=0)
    means = {key: interval(whole[key], [draw[key] for draw in draws], [rarest], None) for key in MACRO_SCORES}
    return {
        "level": LEVEL,
        "patients": count,
        **means,
        "per_class": per_class,
        "withheld": too_few(count, patients),
    }


def _known(
    predictions: Predictions, label: int
) -> tuple[NDArray[np.bool_], Doubles, NDArray[np.bool_], NDArray[np.bool_]]:
    """Which rows recorded the label; and of those the score, whether it is present, and whether called."""
    known = ~np.isnan(predictions.targets[:, label])
    scores = predictions.outputs[known, label].astype(np.float64)
    return (
        known,
        scores,
        predictions.targets[known, label] == 1,
        scores > predictions.thresholds[known, label],
    )


def _scores(controls: NDArray[Any], cases: NDArray[Any], calls: Sequence[float]) -> dict[str, Any]:
    cleared, false, missed, found = calls
    return {
        "auroc": area_under_roc(controls, cases),
        "average_precision": average_precision(controls, cases),
        "f1": ratio(2 * found, 2 * found + false + missed),
        "sensitivity": ratio(found, found + missed),
        "specificity": ratio(cleared, cleared + false),
        "precision": ratio(found, found + false),
        "support": int(found + missed),
        "known": int(sum(calls)),
    }


def _with_means(per_label: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Means cover the labels that have both cases and controls."""
    judged = [row for row in per_label.values() if row["auroc"] is not None]
    means = {
        key: fmean(row[key.removeprefix("macro_")] for row in judged) if judged else None
        for key in MACRO_SCORES
    }
    return means | {"per_class": per_label}
