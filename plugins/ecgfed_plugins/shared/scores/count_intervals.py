"""95% intervals from counts that add up across sites, for where patients cannot be resampled.

A patient's rows count as if they were all right or all wrong together, by Kish's effective size. With a
row for each patient these are the usual intervals, and with many rows they are wider than they need be.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ecgfed_core.contracts import Integers, Options

FEWEST_PATIENTS, LEVEL, Z = 10, 0.95, 1.96
Whole = Annotated[int, Field(ge=0)]
Ends = list[float] | None
# The rows that each score of a class is a share of. A second group must be large enough too.
_RESTS_ON = {
    "recall": ("cases",),
    "sensitivity": ("cases",),
    "specificity": ("controls",),
    "precision": ("called", "cases", "controls"),
    "f1": ("either", "cases", "controls"),
    "auroc": ("cases", "controls"),
    "average_precision": ("cases", "controls"),
}
# Scores that rest on other patients for each class, so that their errors partly cancel in a mean.
_INDEPENDENT = ("recall", "sensitivity", "auroc")


class Size(Options):
    """Of a set of rows. `squares` sums the square of each patient's number of them."""

    patients: Whole
    rows: Whole
    squares: Whole

    @classmethod
    def of(cls, patients: Integers) -> Self:
        each = np.unique(patients, return_counts=True)[1]
        return cls(patients=len(each), rows=int(each.sum()), squares=int(each @ each))

    @property
    def effective(self) -> float:
        return min(max(self.rows**2 / max(self.squares, 1), 1), max(self.patients, 1))


class ClassSize(Options):
    """`either` is of the rows that are cases or are called."""

    cases: Size
    controls: Size
    called: Size
    either: Size

    @classmethod
    def of(cls, patients: Integers, is_case: NDArray[np.bool_], called: NDArray[np.bool_]) -> Self:
        rows = {"cases": is_case, "controls": ~is_case, "called": called, "either": is_case | called}
        return cls(**{key: Size.of(patients[chosen]) for key, chosen in rows.items()})

    def intervals(self, row: Mapping[str, Any]) -> dict[str, Ends]:
        return {
            key: None
            if row[key] is None or self._fewest(key) < FEWEST_PATIENTS
            else self.interval(key, row[key])
            for key in row
            if key in _RESTS_ON
        }

    def _fewest(self, key: str) -> int:
        return min(int(getattr(self, group).patients) for group in _RESTS_ON[key])

    def interval(self, key: str, value: float) -> list[float]:
        sizes: list[Size] = [getattr(self, group) for group in _RESTS_ON[key]]
        if key == "f1":  # It rises with the share of `either` that is both.
            return [2 * end / (1 + end) for end in plausible(value / (2 - value), [sizes[0].effective])]
        return plausible(value, [size.effective for size in sizes], is_area=key == "auroc")


def class_intervals(
    scores: Mapping[str, Any], everyone: Size, sizes: Sequence[ClassSize], means: Mapping[str, str | None]
) -> dict[str, Any] | None:
    """In the form of those from resampling. `means` has each overall score, and what it is the mean of."""
    if not everyone.patients:
        return None
    rows = scores["per_class"]
    by_name = dict(zip(rows, sizes, strict=True))
    per_class = {name: own.intervals(rows[name]) for name, own in by_name.items()}
    # A class counts in a mean if it has cases, and a label if it has controls too.
    needed = "auroc" if "macro_auroc" in means else "recall"
    judged = [name for name, row in rows.items() if row[needed] is not None]
    overall: dict[str, Ends] = dict.fromkeys(means)
    if everyone.patients >= FEWEST_PATIENTS:
        # A class of few patients widens a mean's interval. To withhold it would leave most groups with none.
        overall |= {
            key: _of_mean(of, [(rows[name][of], by_name[name]) for name in judged])
            for key, of in means.items()
            if of and judged
        }
        if scores.get("accuracy") is not None:
            overall["accuracy"] = plausible(scores["accuracy"], [everyone.effective])
    patients = {
        name: {group: getattr(own, group).patients for group in ("cases", "controls", "called")}
        for name, own in by_name.items()
    }
    return {
        "level": LEVEL,
        "method": "counts",
        "patients": everyone.patients,
        **overall,
        "per_class": per_class,
        "withheld": too_few(everyone.patients, patients),
    }


def plausible(value: float, sizes: Sequence[float], is_area: bool = False) -> list[float]:
    """The ends of what could have given this share: Wilson's (1927), or for an area Newcombe's (2006)."""
    true = np.linspace(0, 1, 10_001)
    variance = true * (1 - true) / sizes[0]
    if is_area:
        variance *= (1 + (sum(sizes) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))) / sizes[1]
    held = np.r_[value, true[(true - value) ** 2 <= Z**2 * variance]]
    return [float(held.min()), float(held.max())]


def too_few(count: int, sizes: Mapping[str, Mapping[str, int]]) -> str | None:
    wording = {"cases": "with", "controls": "without", "called": "called"}
    short = [f"{count} in all"] if count < FEWEST_PATIENTS else []
    for name, groups in sizes.items() if not short else ():
        few = [
            f"{size} {wording[group]} {name}" for group, size in groups.items() if 0 < size < FEWEST_PATIENTS
        ]
        short += few[:1]
    rule = f"A score that rests on fewer than {FEWEST_PATIENTS} patients has no interval"
    return f"{rule}. Too few here: {', '.join(short)}." if short else None


def _of_mean(key: str, classes: Sequence[tuple[float, ClassSize]]) -> list[float]:
    """Independent errors add in squares (Zou and Donner, 2008). Others might all go one way."""
    values = np.array([value for value, _ in classes])
    reach = np.abs([size.interval(key, value) for value, size in classes] - values[:, None])
    below, above = np.linalg.norm(reach, 2 if key in _INDEPENDENT else 1, 0) / len(values)
    return [max(float(np.mean(values) - below), 0.0), min(float(np.mean(values) + above), 1.0)]
