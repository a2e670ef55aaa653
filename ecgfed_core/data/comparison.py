"""Two models on the same patients: the difference in the task's leading score, and how sure that is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ecgfed_core.contracts.learning import Shape
from ecgfed_core.contracts.plugin import Options
from ecgfed_core.contracts.task import Task
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.recording import Integers
from ecgfed_core.seeds import stream

RESAMPLES, FEWEST_PATIENTS = 500, 10
Finite = Annotated[float, Field(allow_inf_nan=False)]


class Difference(Options):
    """One model's score less the other's, with a 95% interval. Each is None where it is undefined."""

    difference: Finite | None = None
    interval: Annotated[list[Finite], Field(min_length=2, max_length=2)] | None = None
    patients: int = Field(ge=0)


@dataclass(frozen=True)
class Comparison:
    """The predictions must be of the same rows, in the same order."""

    task: Task
    shape: Shape
    first: Predictions
    second: Predictions

    @cached_property
    def difference(self) -> float | None:
        if not np.array_equal(self.first.records, self.second.records):  # One has outputs that overflow.
            return None
        return self._difference_on(np.arange(len(self.first.records)))

    def resampled(self, times: int) -> NDArray[np.float64]:
        """Each draw of whole patients serves both models, so that what they share cancels out."""
        patients, owners = np.unique(self.first.patients, return_inverse=True)
        rng, rows, count = stream(0, "comparison"), np.arange(len(owners)), len(patients)
        weights = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(times))
        draws = (self._difference_on(rows.repeat(drawn[owners])) for drawn in weights)
        return np.array([draw for draw in draws if draw is not None])

    def summary(self) -> Difference:
        patients = len(np.unique(self.first.patients))
        if self.difference is None or patients < FEWEST_PATIENTS:
            return Difference(difference=self.difference, patients=patients)
        ends = np.quantile(self.resampled(RESAMPLES), [0.025, 0.975]).tolist()
        return Difference(difference=self.difference, interval=ends, patients=patients)

    def _difference_on(self, rows: Integers) -> float | None:
        task, leading = self.task, next(iter(self.task.score_titles))
        first, second = (
            task.scores(task.statistics(own.rows(rows), self.shape, "round"), self.shape)[leading]
            for own in (self.first, self.second)
        )
        return None if first is None or second is None else float(first - second)


def joining_entry(task: Task, site: str, gain: Difference) -> dict[str, Any]:
    """A site's entry under `joining` in metrics.json, from its score less that of training alone."""
    leading, title = next(iter(task.score_titles.items()))
    score, verdict = title[0].lower() + title[1:], "unclear"
    if gain.difference is None:
        answer = f"It cannot be told for {site}: its test patients give no {score}."
    else:
        change = f"{abs(gain.difference):.3f} {'lower' if gain.difference < 0 else 'higher'} than"
        said = f"its {score} is {change if round(gain.difference, 3) else 'the same as'} when it trains alone"
        if gain.interval is None:
            answer = (
                f"It is too early to say for {site}: {said}, but on under {FEWEST_PATIENTS} test patients."
            )
        else:
            low, high = gain.interval
            if low > 0 or high < 0:
                verdict = "better" if (low > 0) != task.lower_is_better else "worse"
            opening = {"better": "Yes", "worse": "No", "unclear": "No clear difference"}[verdict]
            span = f"95% interval {low:+.3f} to {high:+.3f}, on {gain.patients} test patients"
            answer = f"{opening} for {site}: {said} ({span})."
    return {"score": leading, **gain.model_dump(), "verdict": verdict, "answer": answer}
