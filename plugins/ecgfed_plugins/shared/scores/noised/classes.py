"""One class among several, under noise: a confusion matrix, and histograms for AUROC or for a threshold."""

from collections.abc import Mapping, Sequence
from math import sqrt
from typing import Any

import numpy as np

from ecgfed_core.contracts import Estimator, Integers, NoisedSum, Predictions
from ecgfed_plugins.shared.scores.noised import histogram
from ecgfed_plugins.shared.scores.noised.figures import (
    Figure,
    Figures,
    counted,
    fractions,
    is_clear,
    mean,
    noises,
    nudged,
    share,
)
from ecgfed_plugins.shared.scores.noised.histogram import BINS
from ecgfed_plugins.shared.scores.operating_point import OperatingPoint
from ecgfed_plugins.shared.scores.score_counts import Doubles
from ecgfed_plugins.shared.scores.tally import answers, log_odds, margin_of


class ConfusionEstimator(Estimator):
    """The confusion matrix takes `part` of each row's squared norm, and `more` values follow it."""

    def __init__(self, classes: Sequence[str], part: float = 1.0, more: int = 0) -> None:
        self._classes, self._weight, self._cells = classes, sqrt(part), len(classes) ** 2
        self.length = self._cells + more

    def contributions(self, predictions: Predictions) -> Doubles:
        vectors, real = np.zeros((len(predictions.targets), self.length)), predictions.targets >= 0
        logits, labels = predictions.outputs[real], predictions.targets[real]
        vectors[real, labels * len(self._classes) + answers(logits)] = self._weight
        vectors[real, self._cells :] = self._more(logits, labels)
        return vectors

    def scores(self, noised: NoisedSum) -> dict[str, Any]:
        confusion = self._confusion(noised)
        hits, total = confusion.diagonal(0, 1, 2).T, confusion.sum((1, 2))
        sizes = dict(zip(self._classes, confusion.sum(2).T, strict=True))
        columns = zip(self._classes, hits, confusion.sum(1).T, self._areas(noised), strict=True)
        rows = {
            name: {**_scores(right, sizes[name], called, total), "auroc": area}
            for name, right, called, area in columns
        }
        clear = {name: row for name, row in rows.items() if row["recall"] is not None}
        # A mean over one class would be that class's recall under another name.
        overall = {"accuracy": share(hits.sum(0), total), **_means(clear if len(clear) > 1 else {}, sizes)}
        noise = noises(overall) | {
            "per_class": {name: noises({**row, "support": sizes[name]}) for name, row in rows.items()},
            "swamped": [name for name in rows if name not in clear],
        }
        per_class = {name: fractions(row) | {"support": counted(sizes[name])} for name, row in rows.items()}
        return fractions(overall) | {"confusion": counted(confusion), "per_class": per_class, "noise": noise}

    def _confusion(self, noised: NoisedSum) -> Figure:
        width = len(self._classes)
        return nudged(noised)[:, : self._cells].reshape(-1, width, width) / self._weight

    def _more(self, logits: np.ndarray, labels: Integers) -> Doubles:
        return np.zeros((len(labels), 0))

    def _areas(self, noised: NoisedSum) -> list[Figure | None]:
        return [None] * len(self._classes)


class RankingEstimator(ConfusionEstimator):
    """Also each class's log-odds, among its controls and its cases."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__(classes, 0.55, len(classes) * 2 * BINS)
        # A row is a case of one class, and a control of all the others.
        self._sides = np.sqrt([[0.15 / (len(classes) - 1)], [0.3]])

    def curves(self, noised: NoisedSum) -> Integers | None:
        return histogram.curves(self._histograms(noised))

    def _more(self, logits: np.ndarray, labels: Integers) -> Doubles:
        classes = np.arange(len(self._classes))
        bins = histogram.bins_of(np.stack([log_odds(logits, own) for own in classes.tolist()], 1))
        sides = (labels[:, None] == classes)[..., None, None] == np.array([[False], [True]])
        vectors = sides * self._sides * histogram.encode(bins)[:, :, None]
        return np.asarray(vectors.reshape(len(labels), self.length - self._cells))

    def _areas(self, noised: NoisedSum) -> list[Figure | None]:
        return [histogram.auroc(own[:, 0], own[:, 1]) for own in self._histograms(noised).swapaxes(0, 1)]

    def _histograms(self, noised: NoisedSum) -> Figure:
        by_side = nudged(noised)[:, self._cells :].reshape(-1, len(self._classes), 2, BINS)
        return np.asarray(histogram.decode(by_side) / self._sides)


class OperatingPointEstimator(ConfusionEstimator):
    """Also, how far one class leads its best rival: among its controls, or for a sensitivity its cases."""

    def __init__(self, classes: Sequence[str], label: int, point: OperatingPoint) -> None:
        super().__init__(classes, 0.5, BINS)
        self._label, self._point = label, point

    def tune(self, validation: Sequence[NoisedSum]) -> list[float] | None:
        """Only the sites that plainly have cases count, as without noise."""
        if not (held := [own for own in validation if is_clear(self._confusion(own)[:, self._label].sum(1))]):
            return None
        counts = histogram.decode(nudged(NoisedSum.pooled(held))[:, self._cells :])
        if (threshold := histogram.threshold_at(self._point, counts)) is None:
            return None
        return [-threshold * (own == self._label) for own in range(len(self._classes))]

    def _more(self, logits: np.ndarray, labels: Integers) -> Doubles:
        vectors = histogram.encode(histogram.bins_of(margin_of(logits, self._label)))
        wanted = (labels == self._label) == bool(self._point.sensitivity)
        return np.asarray(vectors * wanted[:, None] * sqrt(1 - self._weight**2))


def _scores(hits: Figure, support: Figure, called: Figure, total: Figure) -> Figures:
    recall = share(hits, support)
    return {
        "recall": recall,
        "precision": None if recall is None else share(hits, called),
        "specificity": share(total - support - called + hits, total - support),
        "f1": None if recall is None else share(2 * hits, support + called),
    }


def _means(rows: Mapping[str, Figures], sizes: Mapping[str, Figure]) -> Figures:
    recalls = [recall for row in rows.values() if (recall := row["recall"]) is not None]
    weighted = mean(None if (f1 := row["f1"]) is None else f1 * sizes[name] for name, row in rows.items())
    positive = recalls and all(map(is_clear, recalls))
    return {
        "balanced_accuracy": mean(recalls),
        "macro_f1": mean(row["f1"] for row in rows.values()),
        "weighted_f1": None if weighted is None else weighted / np.mean([sizes[name] for name in rows], 0),
        "g_mean": np.prod(recalls, 0) ** (1 / len(recalls)) if positive else None,
    }
