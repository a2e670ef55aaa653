"""The few measures behind one call, in a cardiologist's words and units."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import floor, isfinite, log10

import numpy as np

from ecgfed_core.contracts import Floats, Integers, Measure
from ecgfed_plugins.commands.explain.contributions import Contributions

# How many measures are named on each side, and the least share of the largest that is worth a line.
FEW, SLIGHTEST = 4, 0.05
_CLOSE_UNITS = ("", "%", "°")


@dataclass(frozen=True)
class Reason:
    """`effect` is such as "for SB"."""

    title: str
    reading: str
    usual: str
    effect: str
    amount: float

    def __str__(self) -> str:
        return f"{self.title} {self.reading}{f' (usual {self.usual})' if self.usual else ''}: {self.effect}"


@dataclass(frozen=True)
class Breakdown:
    """`baseline`, the amounts of the `reasons`, the `rest` and the `gap` add up to `score`."""

    score_title: str
    baseline: float
    reasons: list[Reason]
    rest: float
    gap: float
    score: float


def breakdown(contributions: Contributions, row: int) -> Breakdown:
    amounts, measures = contributions.amounts[row], contributions.measures
    terms = contributions.question.terms(contributions.cases[row])
    places = [*strongest(amounts), *strongest(-amounts)[::-1]]
    reasons = [
        Reason(
            measures[place].title,
            reading_of(measures[place], float(contributions.readings[row, place])),
            usual_of(measures[place]),
            terms.raising if amounts[place] > 0 else terms.lowering,
            float(amounts[place]),
        )
        for place in places
    ]
    baseline, gap, score = (
        float(part[row]) for part in (contributions.baseline, contributions.gaps, contributions.score)
    )
    return Breakdown(terms.score, baseline, reasons, float(np.delete(amounts, places).sum()), gap, score)


def strongest(amounts: Floats) -> Integers:
    """The places of the few largest that are above zero, the largest first."""
    places = np.argsort(-amounts, kind="stable")[:FEW]
    return places[amounts[places] > SLIGHTEST * np.abs(amounts).max()]


def decimals_for(breakdowns: Iterable[Breakdown]) -> int:
    """Two, or more where the amounts are small, as a number's may be in its unit."""
    largest = max((abs(reason.amount) for parts in breakdowns for reason in parts.reasons), default=1)
    return max(2, 1 - floor(log10(largest)))


def reading_of(measure: Measure, value: float | None) -> str:
    """To about a tenth of the usual range, or finer."""
    if value is None or not isfinite(value):
        return "not readable"
    if measure.usual and (width := measure.usual[1] - measure.usual[0]) > 0:
        # A range of millivolts may be wide, and still be read to a hundredth.
        places = max(2 * (width < 3), 1 - floor(log10(width) + 1e-9))
        number = f"{value:z.{places}f}"
    else:
        number = np.format_float_positional(value + 0.0, 3, fractional=False, trim="-")
    return f"{number}{'' if measure.unit in _CLOSE_UNITS else ' '}{measure.unit}"


def usual_of(measure: Measure) -> str:
    return "{:g} to {:g}".format(*measure.usual) if measure.usual else ""
