"""Which peaks of the envelope are beats."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import find_peaks

from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.segmenter.alignment import align
from ecgfed_plugins.segmenter.ends import settle_ends
from ecgfed_plugins.segmenter.envelope import envelope
from ecgfed_plugins.segmenter.filters import running_median
from ecgfed_plugins.segmenter.spacing import keep_apart

Flags = NDArray[np.bool_]

REFRACTORY_SECONDS = 0.2
# A peak this near another, with under this share of its strength, is its P or T wave.
P_WAVE_SECONDS, T_WAVE_SECONDS = 0.3, 0.36
P_WAVE_SHARE, T_WAVE_SHARE = 0.7, 0.5
# A blunt peak this soon after a sharp one is its T wave, however tall.
LATE_T_SECONDS, BLUNT, SHARP = 0.46, 0.13, 0.5
# The threshold holds as given at this much noise, and rises and falls with it.
USUAL_NOISE = 0.1
NEIGHBOURING_INTERVALS = 9
# In typical intervals: a span with no room for a beat, and a span that probably lacks one.
SHORT_SPAN, LONG_SPAN = 1.2, 1.5
# A peak in a short span stays if it has this share of its neighbours' strength, as interpolated beats do.
CONVINCING = 0.8
# Or this share of their bulk, as a wide beat has. On fewer leads than this, P and T waves often have it too.
BULKY, BULKY_LEADS = 0.65, 3
SEARCHES = 3
# Moves along the envelope, the smallest first.
NUDGES = (0, -1, 1, -2, 2)
# Peaks are placed on the first lead that has this share of the largest weight.
ALIGNING_SHARE = 0.25


def find_complexes(signal: Floats, rate: float, threshold: float, min_interval: float) -> Integers:
    trace = envelope(signal, rate)
    refractory = round(min(REFRACTORY_SECONDS, min_interval) * rate / trace.step)
    # The padding lets a complex that an end cuts through be a peak.
    at = (
        find_peaks(np.concatenate([[0], trace.strength, [0]]), threshold / 2, distance=max(refractory, 1))[0]
        - 1
    )
    at = at[~_are_waves(at * trace.step / rate, trace.strength[at], trace.sharpness[at])]

    heights = trace.strength[at]
    beats = heights > threshold + trace.noise[at // trace.block] - USUAL_NOISE
    bulks = trace.bulk[at] * (len(signal) >= BULKY_LEADS)
    beats[_intruders(at, heights, bulks, np.flatnonzero(beats))] = False
    for _ in range(SEARCHES):
        overlooked = _overlooked(at, heights, beats)
        if not len(overlooked):
            break
        beats[overlooked] = True

    weights = trace.weights[:, at[beats] // trace.block]
    leads = (weights >= ALIGNING_SHARE * weights.max(0)).argmax(0)
    # A pacing spike draws the peak towards it, but has next to no bulk.
    near = (at[beats, None] + NUDGES).clip(0, len(trace.bulk) - 1)
    rough = near[np.arange(len(near)), trace.bulk[near].argmax(1)]
    peaks = align(signal, rate, rough * trace.step, leads)
    peaks = settle_ends(signal, rate, trace, at[beats], leads, peaks)
    return keep_apart(peaks, heights[beats], min_interval * rate, signal.shape[1])


def _are_waves(times: NDArray[np.floating], heights: Floats, sharpness: Floats) -> Flags:
    waves, gaps = np.zeros(len(times), np.bool_), np.diff(times)
    waves[:-1] |= (gaps < P_WAVE_SECONDS) & (heights[:-1] < P_WAVE_SHARE * heights[1:])
    waves[1:] |= (gaps < T_WAVE_SECONDS) & (heights[1:] < T_WAVE_SHARE * heights[:-1])
    # An unseen complex may lie just before the start.
    since_sharp = times - np.maximum.accumulate(np.where(sharpness > SHARP, times, 0))
    waves |= (since_sharp < LATE_T_SECONDS) & (sharpness < BLUNT)
    return waves


def _typical_intervals(beats: Integers) -> Integers:
    return running_median(np.diff(beats), NEIGHBOURING_INTERVALS)


def _intruders(at: Integers, heights: Floats, bulks: Floats, beats: Integers) -> Integers:
    """Weak peaks between two beats that are an ordinary interval apart."""
    before, middle, after = beats[:-2], beats[1:-1], beats[2:]
    crowded = at[after] - at[before] < SHORT_SPAN * _typical_intervals(at[beats])[1:]
    weak = heights[middle] < CONVINCING * np.minimum(heights[before], heights[after])
    wide = bulks[middle] > BULKY * np.minimum(bulks[before], bulks[after])
    return middle[crowded & weak & ~wide]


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
