"""BioSPPy's detector, and what comes before and after it. Each step takes one band-passed lead."""

import warnings

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.segmenter.filters import running_median

SLOPE_SECONDS = 0.08
GAIN_SECONDS = 0.5
# A complex is raised to a typical one's size only from this share of it, so that noise stays small.
LEAST_RAISED = 0.5
COMPLEX_SECONDS = 0.1
FAINTEST_MILLIVOLTS = 0.015
NEIGHBOURING_BEATS = 9


def equalized(band: Floats, rate: float) -> Floats:
    """Divided by the steepest slope nearby.

    The detector drops a complex under about half or over three times as steep as the last few, as many
    ventricular beats are.
    """
    slope = uniform_filter1d(np.abs(np.gradient(band)), round(SLOPE_SECONDS * rate))
    typical = np.median(np.maximum.reduceat(slope, np.arange(0, len(slope), round(2 * rate))))
    span = round(GAIN_SECONDS * rate)
    nearby = uniform_filter1d(maximum_filter1d(slope, span), span // 2)
    return np.asarray(band / np.maximum(nearby, max(LEAST_RAISED * typical, 1e-9)), np.float32)


def detect(band: Floats, rate: float) -> Integers:
    with warnings.catch_warnings():
        # BioSPPy imports deprecated parts of SciPy. It imports pyplot too, which starts no backend by itself.
        warnings.simplefilter("ignore", DeprecationWarning)
        from biosppy.signals.ecg import hamilton_segmenter

    return np.asarray(hamilton_segmenter(band.astype(np.float64), rate)[0], np.int64)


def strong_enough(band: Floats, rate: float, peaks: Integers, share: float) -> tuple[Integers, Floats]:
    """The peaks that have this share of their neighbours' height, with their heights."""
    heights = maximum_filter1d(np.abs(band), round(COMPLEX_SECONDS * rate))[peaks]
    kept = heights >= np.maximum(share * running_median(heights, NEIGHBOURING_BEATS), FAINTEST_MILLIVOLTS)
    return peaks[kept], heights[kept]
