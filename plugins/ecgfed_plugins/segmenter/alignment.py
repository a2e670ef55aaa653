"""From somewhere in a complex to the tip of its main deflection."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.segmenter.filters import multiply, smoother

REACH_SECONDS = 0.075
SMOOTHING_SECONDS = 0.03
# An S wave must be this much larger than the R wave to be the main deflection.
UPWARD_BIAS = 1.3
# A beat must lean this far against its lead's usual direction, so that alike beats are aligned alike.
USUAL_BIAS = 2


def align(signal: Floats, rate: float, rough: Integers, leads: Integers) -> Integers:
    """Move each rough position, on the lead given for it. A tip beyond the signal's ends is placed there."""
    if not len(rough):
        return rough
    reach, last = max(round(REACH_SECONDS * rate), 1), signal.shape[1] - 1
    inside = rough.clip(2 * reach, last - 2 * reach)
    windows = sliding_window_view(signal, 4 * reach + 1, 1)[leads, inside - 2 * reach]
    around = np.sort(windows[:, :: max(reach // 4, 1)])
    for cut in np.flatnonzero(inside != rough):
        windows[cut] = signal[leads[cut]].take(rough[cut] + np.arange(-2 * reach, 2 * reach + 1), mode="clip")
    windows = multiply(windows - around[:, around.shape[1] // 2, None], _smooth_and_taper(rate, reach))

    rows, highest, lowest = np.arange(len(rough)), windows.argmax(1), windows.argmin(1)
    rise, fall = UPWARD_BIAS * windows[rows, highest], -windows[rows, lowest]
    usually_up = (np.bincount(leads, np.sign(rise - fall)) >= 0)[leads]
    up = rise * np.where(usually_up, USUAL_BIAS, 1 / USUAL_BIAS) > fall
    return np.asarray(rough - reach + np.where(up, highest, lowest), np.int64)


@lru_cache(32)
def _smooth_and_taper(rate: float, reach: int) -> Floats:
    """The matrix that takes a window to its middle half."""
    smooth = smoother(SMOOTHING_SECONDS, rate)(np.eye(4 * reach + 1, dtype=np.float32))[:, reach:-reach]
    # Favours the complex over a raised ST segment or a P wave at the window's rim.
    return np.asarray(smooth * (1 - np.linspace(-1, 1, 2 * reach + 1) ** 2 / 2), np.float32)
