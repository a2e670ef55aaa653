"""How orderly the beats around each beat are. An early beat means something only where there is order."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ecgfed_core.contracts import Floats, Integers

# Beats on each side.
INTERVAL_REACH, P_WAVE_REACH = 32, 16
# High enough to be a sinus interval or a pause even where most beats are early.
LONG_QUANTILE = 0.8
# Bigeminy repeats after two beats, trigeminy after three, and atrial fibrillation never.
LAGS = (1, 2, 3, 4)
ALIKE_LOG_RATIO = 0.06
# Seconds from R. Slopes are compared, so that the tail of a T wave does not pass for a P wave.
P_START, P_END, SLOPE_SECONDS = -0.25, -0.06, 0.022


def pattern_around(lead: Floats, rate: float, peaks: Integers, intervals: Floats) -> Floats:
    """The `pattern` input, from the interval before each peak. Beats are mirrored at the record's ends."""
    if not len(peaks):
        return np.zeros((0, 4), np.float32)
    mirrored = np.pad(intervals, INTERVAL_REACH, mode="reflect")
    around = sliding_window_view(mirrored, 2 * INTERVAL_REACH + 1)
    columns = [
        around[:, INTERVAL_REACH - 1],
        np.sort(around, 1)[:, round(LONG_QUANTILE * 2 * INTERVAL_REACH)],
        _repetition(np.log(intervals.clip(1e-3)), INTERVAL_REACH, _closeness),
        _repetition(_p_waves(lead, rate, peaks), P_WAVE_REACH, _correlation),
    ]
    return np.stack(columns, 1, dtype=np.float32)


def _repetition(values: Floats, reach: int, alike: Callable[[Floats, Floats], Floats]) -> Floats:
    """The mean likeness of the beats within reach to those a lag earlier, at the best lag."""
    mirrored = values[np.pad(np.arange(len(values)), reach, mode="reflect")]
    by_lag = [
        sliding_window_view(alike(mirrored[lag:], mirrored[:-lag]), 2 * reach + 1 - lag).mean(1)
        for lag in LAGS
    ]
    return np.asarray(np.max(by_lag, 0))


def _closeness(logs: Floats, earlier: Floats) -> Floats:
    return np.asarray(np.exp(-np.square((logs - earlier) / ALIKE_LOG_RATIO)))


def _correlation(waves: Floats, earlier: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", waves, earlier))


def _p_waves(lead: Floats, rate: float, peaks: Integers) -> Floats:
    """The slopes where each P wave would be, with mean zero and length one."""
    offsets, lag = range(round(P_START * rate), round(P_END * rate)), max(1, round(SLOPE_SECONDS * rate))
    waves = np.stack([lead.take(peaks + offset, mode="clip") for offset in offsets], 1)
    slopes = waves[:, lag:] - waves[:, :-lag]
    slopes -= slopes.mean(1, keepdims=True)
    return np.asarray(slopes / (np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-6))
