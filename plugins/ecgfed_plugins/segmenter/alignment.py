"""From somewhere in a complex to the tip of its main deflection."""

import numpy as np

from ecgfed_core.data.recording import Floats, Integers
from ecgfed_plugins.segmenter.filters import smoother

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
    offsets, rows = np.arange(-2 * reach, 2 * reach + 1), leads[:, None]
    around = rough.clip(2 * reach, last - 2 * reach)[:, None] + offsets[:: max(reach // 4, 1)]
    baseline = np.sort(signal[rows, around])[:, around.shape[1] // 2, None]
    windows = signal[rows, (rough[:, None] + offsets).clip(0, last)] - baseline
    windows = smoother(SMOOTHING_SECONDS, rate)(windows)[:, reach:-reach]
    # Favours the complex over a raised ST segment or a P wave at the window's rim.
    windows *= 1 - np.linspace(-1, 1, 2 * reach + 1, dtype=np.float32) ** 2 / 2

    rise, fall = UPWARD_BIAS * windows.max(1), -windows.min(1)
    usually_up = (np.bincount(leads, np.sign(rise - fall)) >= 0)[leads]
    up = rise * np.where(usually_up, USUAL_BIAS, 1 / USUAL_BIAS) > fall
    return np.asarray(rough - reach + np.where(up, windows.argmax(1), windows.argmin(1)), np.int64)
