"""Which peaks of the envelope are beats."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import find_peaks

from ecgfed_core.data.recording import Floats, Integers
from ecgfed_plugins.segmenter.alignment import align
from ecgfed_plugins.segmenter.envelope import envelope
from ecgfed_plugins.segmenter.filters import running_median
from ecgfed_plugins.segmenter.spacing import keep_apart

Flags = NDArray[np.bool_]

REFRACTORY_SECONDS = 0.2
# A peak under half as strong as one this near is its P or T wave.
P_WAVE_SECONDS, T_WAVE_SECONDS = 0.3, 0.36
NEIGHBOURING_INTERVALS = 9
# In typical intervals: a span with no room for a beat, and a span that probably lacks one.
SHORT_SPAN, LONG_SPAN = 1.2, 1.5
# A peak in a short span stays if it has this share of its neighbours' strength, as interpolated beats do.
CONVINCING = 0.8
SEARCHES = 3
# Peaks are placed on the first lead that has this share of the largest weight.
ALIGNING_SHARE = 0.25


def find_complexes(signal: Floats, rate: float, threshold: float, min_interval: float) -> Integers:
    trace = envelope(signal, rate)
    refractory = round(min(REFRACTORY_SECONDS, min_interval) * rate / trace.step)
    # The padding lets a complex that an end cuts through be a peak.
    at = find_peaks(np.pad(trace.strength, 1), threshold / 2, distance=max(refractory, 1))[0] - 1
    at = at[~_are_waves(at * trace.step / rate, trace.strength[at])]

    heights = trace.strength[at]
    beats = heights > threshold
    beats[_intruders(at, heights, np.flatnonzero(beats))] = False
    for _ in range(SEARCHES):
        overlooked = _overlooked(at, heights, beats)
        if not len(overlooked):
            break
        beats[overlooked] = True

    weights = trace.weights[:, at[beats] // trace.block]
    leads = (weights >= ALIGNING_SHARE * weights.max(0)).argmax(0)
    peaks = align(signal, rate, at[beats] * trace.step, leads)
    return keep_apart(peaks, heights[beats], min_interval * rate, signal.shape[1])


def _are_waves(times: NDArray[np.floating], heights: Floats) -> Flags:
    waves, gaps = np.zeros(len(times), np.bool_), np.diff(times)
    waves[:-1] |= (gaps < P_WAVE_SECONDS) & (heights[:-1] < heights[1:] / 2)
    waves[1:] |= (gaps < T_WAVE_SECONDS) & (heights[1:] < heights[:-1] / 2)
    return waves


def _typical_intervals(beats: Integers) -> Integers:
    return running_median(np.diff(beats), NEIGHBOURING_INTERVALS)


def _intruders(at: Integers, heights: Floats, beats: Integers) -> Integers:
    """Weak peaks between two beats that are an ordinary interval apart."""
    before, middle, after = beats[:-2], beats[1:-1], beats[2:]
    crowded = at[after] - at[before] < SHORT_SPAN * _typical_intervals(at[beats])[1:]
    return middle[crowded & (heights[middle] < CONVINCING * np.minimum(heights[before], heights[after]))]


def _overlooked(at: Integers, heights: Floats, beats: Flags) -> Integers:
    """In each long gap, the strongest peak that is well clear of both ends."""
    known = at[beats]
    gaps = np.cumsum(beats) - 1
    spare = np.flatnonzero(~beats & (gaps >= 0) & (gaps < len(known) - 1))
    spare = spare[np.argsort(-heights[spare], kind="stable")]
    gaps = gaps[spare]
    since, until, typical = (
        at[spare] - known[gaps],
        known[gaps + 1] - at[spare],
        _typical_intervals(known)[gaps],
    )
    fitting = (since + until > LONG_SPAN * typical) & (np.minimum(since, until) > typical / 2)
    strongest: Integers = spare[fitting][np.unique(gaps[fitting], return_index=True)[1]]
    return strongest
