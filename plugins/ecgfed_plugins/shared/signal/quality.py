"""What is wrong with a lead, and bridging its gaps."""

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.contracts import Floats, Integers

# In millivolts. Even a nearly isoelectric lead spans more.
FLAT_RANGE = 0.02
# A lead is lost when this share of it is missing or constant.
LOST_SHARE = 0.5
# Clipped R waves touch the rail for far less.
RAILED_SHARE = 0.2
# No heart gives this many millivolts, and an electrode that shifts does so only for a moment.
LARGEST_WAVE, SWAMPED_SHARE = 20.0, 0.02
# A correlation. Windows of noise, lined up on their peaks, stay under it.
LEAST_LIKENESS = 0.6
# The 98th percentile of the slope over its median, which is 3.5 for Gaussian noise.
LEAST_STEEPNESS = 4.5
# A straight line across a shorter gap hides no wave.
HARMLESS_GAP_SECONDS = 0.02
NEIGHBOURS = 2
SAMPLES_JUDGED, BEATS_JUDGED = 1_000_000, 500


def lead_fault(lead: Floats, rate: float) -> str | None:
    """A word for why a lead cannot be used, if it cannot."""
    sample = lead[:: -(-len(lead) // SAMPLES_JUDGED) or 1]
    known = sample[np.isfinite(sample)]
    if len(known) <= (1 - LOST_SHARE) * len(sample):
        return "mostly missing"
    low, high = known.min(), known.max()
    if high - low < FLAT_RANGE:
        return "flat"
    if _share((known == low) | (known == high)) > RAILED_SHARE:
        return "railed"
    # The median is the slowest step, and few leads are tall enough to need it.
    if high - low > LARGEST_WAVE and _share(np.abs(known - np.median(known)) > LARGEST_WAVE) > SWAMPED_SHARE:
        return "swamped"
    return "mostly missing" if _share(_missing(lead, rate)) >= LOST_SHARE else None


def looks_like_noise(windows: Floats) -> bool:
    """Whether (beats, leads, samples) windows neither hold steep complexes nor resemble their neighbours.

    Real rhythms fail one test or the other: fibrillation is unalike, and a wide tachycardia is not steep.
    """
    if len(windows) <= NEIGHBOURS:
        return False
    firsts = np.arange(0, len(windows) - NEIGHBOURS, -(-len(windows) // BEATS_JUDGED))
    runs = windows[firsts[:, None] + np.arange(1 + NEIGHBOURS)]
    typical, steep = np.quantile(np.abs(np.diff(runs[:, 0])), [0.5, 0.98], axis=(0, 2))
    if np.median(steep / (typical + 1e-12)) > LEAST_STEEPNESS:
        return False
    runs = (runs - runs.mean(3, keepdims=True)).reshape(*runs.shape[:2], -1)
    runs /= np.linalg.norm(runs, axis=2, keepdims=True) + 1e-12
    return bool(np.quantile((runs[:, :1] * runs[:, 1:]).sum(2).max(1), 0.75) < LEAST_LIKENESS)


def _share(flags: NDArray[np.bool_]) -> float:
    """Many times quicker than their mean, on a short record."""
    return int(np.count_nonzero(flags)) / flags.size


def _missing(lead: Floats, rate: float) -> NDArray[np.bool_]:
    """Samples that are not finite, or lie in a whole second of one value: an electrode was off."""
    missing, size = ~np.isfinite(lead), round(rate)
    seconds = lead[: len(lead) // size * size].reshape(-1, size)
    missing[: seconds.size].reshape(-1, size)[(seconds == seconds[:, :1]).all(1)] = True
    return missing


def bridge_gaps(lead: Floats, rate: float) -> tuple[Floats, Integers]:
    """The lead with straight lines across its gaps, and each gap's first sample and end, shaped (gaps, 2)."""
    missing = _missing(lead, rate)
    if not missing.any():
        return lead, np.zeros((0, 2), np.int64)
    gaps = np.flatnonzero(np.diff(missing, prepend=False, append=False)).reshape(-1, 2)
    rims = np.unique(gaps + np.array([-1, 0]))
    rims = rims[(rims >= 0) & (rims < len(lead))]
    bridged = lead.copy()
    bridged[missing] = np.interp(np.flatnonzero(missing), rims, lead[rims])
    return bridged, gaps
