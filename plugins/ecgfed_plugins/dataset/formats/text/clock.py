"""Time and index columns: the rate that they give, and the samples that they show to be missing."""

import re

import numpy as np
from numpy.typing import NDArray

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import Integers
from ecgfed_plugins.dataset.formats.channels import is_lead
from ecgfed_plugins.dataset.formats.text.cells import TIME_OF_DAY
from ecgfed_plugins.dataset.formats.text.shape import Column
from ecgfed_plugins.dataset.formats.units import SECONDS

DAY = 86_400

_NAME = re.compile(r"t|n|nr|no\.?|i?dx|index|samples?\b.*|.*(time|zeit|elapsed|second).*|secs?", re.I)
# Longer steps than the usual are missing samples if they are this rare, and else come from rounding.
RARE = 0.02
MAX_STRETCH = 10
MAX_RATE_ERROR = 0.005


def clock_columns(columns: list[Column]) -> list[Column]:
    return [column for column in columns if len(columns) > 1 and _is_clock(column)]


def is_time_of_day(column: Column) -> bool:
    return bool(column.cells and TIME_OF_DAY.search(column.cells[0]))


def seconds_in(clock: Column) -> float | None:
    """The seconds in one of the column's units, if that is known."""
    if is_time_of_day(clock):
        return 1.0
    return SECONDS.get((clock.unit or re.split(r"[\W_]", clock.name)[-1]).casefold())


def place_samples(times: NDArray[np.float64], seconds: float | None) -> tuple[Integers | None, float | None]:
    """Each row's sample number if samples are missing, and the rate if the times fix it."""
    if np.isfinite(times).sum() < 2 or not (steps := np.diff(times := _completed(times))).any():
        return None, None
    if (back := steps < 0).any():
        if seconds is None and back.mean() < RARE:  # A counter that wraps around.
            return None, None
        raise UnusableRecordError("rows out of order", f"time goes back at sample {back.argmax() + 2}")
    usual = np.median(steps)
    jumps = steps > 1.5 * usual
    if jumps.mean() > RARE or not usual:
        jumps = steps > 2.5 * max(usual, steps[steps > 0].min())
    places = np.concatenate([[0], np.where(jumps, np.rint(steps / steps[~jumps].mean()), 1).cumsum()])
    if not places[-1] < MAX_STRETCH * len(times):
        raise UnusableRecordError("mostly gaps", f"time jumps at sample {steps.argmax() + 2}")
    rate = _rate((times - times[0]) * seconds, places) if seconds else None
    return places.astype(np.int64) if jumps.any() else None, rate


def _completed(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """With the time of rows that lack one, from their neighbours."""
    if (known := np.isfinite(times)).all():
        return times
    rows = np.arange(len(times))
    trend = rows * np.median(np.diff(times[known]) / np.diff(rows[known]))
    return np.asarray(trend + np.interp(rows, rows[known], (times - trend)[known]))


def _rate(elapsed: NDArray[np.float64], places: NDArray[np.float64]) -> float | None:
    rate = float(places[-1] / elapsed[-1])
    error = 2 * np.abs(elapsed - places / rate).max() / elapsed[-1] + 1e-6
    if not error < MAX_RATE_ERROR:
        return None
    # Times are rounded, so a whole rate that fits them is the true one.
    return float(np.rint(rate)) if abs(np.rint(rate) / rate - 1) <= error else rate


def _is_clock(column: Column) -> bool:
    if is_lead(column.name):
        return False
    if is_time_of_day(column):
        return True
    steps = np.diff(column.numbers)
    if _NAME.fullmatch(column.name) or (not column.name and column.unit in SECONDS):
        return bool(len(steps))
    return column.place < 2 and bool(len(steps) > 1 and (steps >= 0).all() and (steps > 0).mean() > 0.15)
