"""Whether a model's test scores are better than guessing, given their sampling error and any noise."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import hypot, sqrt
from typing import Any

import numpy as np

from ecgfed_plugins.shared.scores.errors import OF_MEDIAN
from ecgfed_plugins.shared.scores.intervals import FEWEST_PATIENTS, Z

Table = Mapping[str, Any]


@dataclass(frozen=True)
class Trial:
    """A score beside that of guessing. Luck can account for a gain of up to `margin`."""

    title: str
    value: float
    guess: float
    margin: float
    perfect: float = 1.0

    @property
    def gain(self) -> float:
        return self.value - self.guess if self.perfect else self.guess - self.value

    @property
    def halfway(self) -> float:
        """Half the gain of a perfect score."""
        return abs(self.perfect - self.guess) / 2

    @property
    def is_better(self) -> bool:
        return self.gain > self.margin + 1e-9

    @property
    def is_no_better(self) -> bool:
        """Not merely unproven: even with all the luck, it is not halfway to a perfect score."""
        return not self.is_better and self.gain + self.margin < self.halfway

    def verdict(self, rival: str) -> str:
        figures = f"its {self.title} is {self.value:.3f}, against {self.guess:.3f}"
        if self.is_no_better:
            luck = f", and luck can make a difference of {self.margin:.3f}" if self.gain > 5e-4 else ""
            return f"The model is no better than {rival}: {figures}{luck}."
        return f"The test patients are too few to tell the model from {rival}: {figures}."


def judge_classes(test: Table) -> Iterator[str]:
    rows, confusion = test["per_class"], np.array(test["confusion"], float)
    present = {name: row for name, row in rows.items() if row["recall"] is not None}
    if test["balanced_accuracy"] is None or len(present) < 2:
        return
    total = confusion.sum()
    # A model that ignores its input calls a class as often in one true class as in another.
    spread = {name: rate * (1 - rate) for name, rate in zip(rows, confusion.sum(0) / total, strict=True)}
    # Where patients are known but too few to resample, each one's beats count as a single row.
    resampled = test.get("intervals")
    worth = resampled["patients"] / total if resampled and not resampled["balanced_accuracy"] else 1
    variance = sum(spread[name] / max(worth * row["support"], 1) for name, row in present.items())
    guess = 1 / len(present)
    balanced = _trial(test, "balanced_accuracy", "balanced accuracy", guess, variance * guess**2)
    commonest = int(confusion.sum(1).argmax())
    rival = f"always answering {list(rows)[commonest]}"
    if not balanced.is_better:
        yield balanced.verdict(f"chance or than {rival}" if balanced.is_no_better else "chance")
        return
    # A model that finds rare classes well may give up accuracy for that.
    if test["accuracy"] is not None and balanced.gain < balanced.halfway:
        # McNemar's: only the rows that one of the two gets right tell them apart.
        right = confusion.diagonal()
        differing = right.sum() + confusion[commonest].sum() - 2 * right[commonest]
        guess = confusion[commonest].sum() / total
        if (plain := _trial(test, "accuracy", "accuracy", guess, differing / total**2)).is_no_better:
            yield f"By accuracy alone, t{plain.verdict(rival)[1:]} Its balanced accuracy is above chance."
    trials = {}
    for name, row in present.items():
        if row["support"] >= FEWEST_PATIENTS and row["specificity"] is not None:
            variance = spread[name] * (1 / row["support"] + 1 / max(total - row["support"], 1))
            trials[name] = _trial(_of_class(test, name), "recall", "recall", 1 - row["specificity"], variance)
    yield from _at_chance(trials)


def judge_labels(test: Table) -> Iterator[str]:
    variances = {
        name: (row["known"] + 1) / (12 * max(row["support"] * (row["known"] - row["support"]), 1))
        for name, row in test["per_class"].items()
        if row["auroc"] is not None
    }
    if not variances:
        return
    macro = _trial(test, "macro_auroc", "macro AUROC", 0.5, sum(variances.values()) / len(variances) ** 2)
    if not macro.is_better:
        yield macro.verdict("chance")
        return
    yield from _at_chance(
        {name: _trial(_of_class(test, name), "auroc", "AUROC", 0.5, own) for name, own in variances.items()}
    )


def judge_errors(test: Table) -> Iterator[str]:
    """No constant has a lower mean absolute error than the median, so beating it is beating the mean too."""
    if test["mae"] is None or not test.get(OF_MEDIAN):
        return
    spread = test["mae"] ** 2 if test["rmse"] is None else max(test["rmse"] ** 2 - test["mae"] ** 2, 0)
    noise = test.get("noise", {}).get(OF_MEDIAN) or 0
    variance = spread / max(test["support"], 1) + noise**2
    trial = _trial(test, "mae", "mean absolute error", test[OF_MEDIAN], variance, perfect=0.0)
    if not trial.is_better:
        yield trial.verdict("always answering the median")


def _trial(table: Table, key: str, title: str, guess: float, variance: float, perfect: float = 1.0) -> Trial:
    """`variance` is that of independent rows. An interval over whole patients can only widen the margin."""
    margin = Z * hypot(sqrt(variance), (table.get("noise") or {}).get(key) or 0)
    if ends := (table.get("intervals") or {}).get(key):
        margin = max(margin, table[key] - ends[0] if perfect else ends[1] - table[key])
    return Trial(title, table[key], float(guess), float(margin), perfect)


def _of_class(test: Table, name: str) -> Table:
    own = {key: test[key]["per_class"][name] for key in ("noise", "intervals") if test.get(key)}
    return {**test["per_class"][name], **own}


def _at_chance(trials: Mapping[str, Trial]) -> Iterable[str]:
    named = [f"{name} ({own.title} {own.value:.3f})" for name, own in trials.items() if own.is_no_better]
    return [f"The model is no better than chance on {', '.join(named)}."] if named else []
