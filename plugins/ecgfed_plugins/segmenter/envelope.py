"""One trace of QRS strength from all leads: near 1 at a typical beat, and near 0 between beats."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.segmenter.filters import band_pass, low_pass, neighbourhoods, running_median, smoother

BAND_HZ = (7, 40)
FILTER_SECONDS = 0.3
# The band is split, and each part is weighed as a lead of its own. Wide complexes are in the lower part, with
# T waves and motion. Only sharp complexes and muscle noise reach the upper.
SPLIT_HZ, SPLIT_SECONDS = 21, 0.16
LOWEST_RATE = 90
# Leads are filtered about this many samples at a time, which stay in the processor's cache.
CACHED_SAMPLES = 250_000
COMPLEX_SECONDS = 0.14
# Root mean square within a band. A narrow complex of about 0.03 mV has this much.
FAINTEST_MILLIVOLTS = 0.007
FLAT_MILLIVOLTS = 0.0002
NEIGHBOURING_SECONDS = 9
# Contrast is the height of peaks over the floor between them. A lead gains weight between these values, and
# the upper one lets all clean leads count alike, since an ectopic beat may be small in the cleanest.
WEIGHTED_CONTRAST = (2, 18)
# Noise seldom keeps this contrast up for several seconds.
LEAST_CONTRAST = 3.35
# Less will do if the peaks repeat, with this autocorrelation at some interval that a heart might keep.
RHYTHMIC_CONTRAST, RHYTHMIC_CORRELATION = 2.2, 0.42
INTERVAL_SECONDS = (0.28, 1.5)
SHORTEST_RHYTHM_SECONDS = 5
# Peaks this many times lower than others nearby may be the noise of a pause.
SUNKEN = 4
# A peak this many times a typical beat is more likely an artefact.
JUMP = 4
DISTRUST = 0.05
# The upper band is of use with this share of the weights.
USEFUL_SHARE = 0.3
# Limits what an artefact on one lead adds.
TALLEST = 1.3


@dataclass(frozen=True)
class Envelope:
    """The first three have a value for every `step` samples, and the next two for every `block` of those.

    `bulk` is the lower bands' part of `strength`. `sharpness` is the upper bands' own strength, and NaN while
    they are of no use. `weights` has a row for each lead. `noise` is the floor as a share of a typical beat.
    """

    strength: Floats
    bulk: Floats
    sharpness: Floats
    weights: Floats
    noise: Floats
    step: int
    block: int


def envelope(signal: Floats, rate: float) -> Envelope:
    amplitude, step = _band_amplitudes(signal, rate)
    length, block = amplitude.shape[1], round(rate / step)
    # The filter rings at a record's ends, which must not pass for the height of beats.
    margin = round(FILTER_SECONDS / 2 * rate / step)
    whole, steady = _in_blocks(amplitude, block, 0), _in_blocks(amplitude, block, margin)

    peak, level, quiet = _levels(steady)
    floor = np.maximum(quiet, uniform_filter1d(quiet, 3))
    weights = _weights(peak, level, floor)

    level = np.maximum(level, FAINTEST_MILLIVOLTS)
    contrast, beating = _judge(steady, weights, level)
    weights *= beating

    lower, upper = slice(len(signal)), slice(len(signal), None)
    share = weights[upper].sum(0)
    sharpness = _mix(weights[upper] / level[upper], whole[upper])
    sharpness /= np.where(share > USEFUL_SHARE, share, np.nan)[:, None]

    # As a pause begins, the level sinks to that of the noise a second before the contrast does.
    level = np.maximum(level, maximum_filter1d(level, 3) / SUNKEN)
    whole -= floor[..., None]
    whole /= np.maximum(level - floor, level / 2)[..., None]
    np.minimum(whole, TALLEST, out=whole)
    bulk = _mix(weights[lower], whole[lower])
    strength = bulk + _mix(weights[upper], whole[upper])
    strength, bulk, sharpness = (trace.ravel()[:length] for trace in (strength, bulk, sharpness))
    noise = np.reciprocal(np.maximum(contrast, 1))
    return Envelope(strength, bulk, sharpness, weights[lower] + weights[upper], noise, step, block)


def _band_amplitudes(signal: Floats, rate: float) -> tuple[Floats, int]:
    """The moving root mean square of all lower, then all upper bands, and the samples that a value spans."""
    step = max(int(rate // LOWEST_RATE), 1)
    both, split = (
        band_pass(*BAND_HZ, FILTER_SECONDS, rate, step),
        low_pass(SPLIT_HZ, SPLIT_SECONDS, rate / step),
    )
    smooth = smoother(COMPLEX_SECONDS, rate / step, 2)
    amplitudes = np.empty((2, len(signal), -(-signal.shape[1] // (2 * step))), np.float32)
    together = max(CACHED_SAMPLES // signal.shape[1], 1)
    for first in range(0, len(signal), together):
        band = both(signal[first : first + together])
        lower = split(band)
        for part, amplitude in zip((lower, band - lower), amplitudes, strict=True):
            np.sqrt(smooth(np.square(part, out=part)), out=amplitude[first : first + together])
    return amplitudes.reshape(2 * len(signal), -1), 2 * step


def _in_blocks(values: Floats, block: int, margin: int) -> Floats:
    """A copy, in which the margins and the rest of the last block mirror what lies inside."""
    stop = values.shape[1] - margin
    filled = np.empty((len(values), -(-values.shape[1] // block) * block), np.float32)
    filled[:, margin:stop] = values[:, margin:stop]
    filled[:, :margin] = values[:, 2 * margin : margin : -1]
    filled[:, stop:] = values[:, np.maximum(2 * (stop - 1) - np.arange(stop, filled.shape[1]), margin)]
    return filled.reshape(len(values), -1, block)


def _levels(blocks: Floats) -> tuple[Floats, Floats, Floats]:
    """For each second: its peak, the typical height of beats around it, and its lower quartile."""
    ranked = np.sort(blocks)
    peak, quiet = ranked[..., -1], ranked[..., blocks.shape[-1] // 4]
    # At a slow rate a second may hold no beat, but most pairs of seconds do.
    paired = np.maximum(peak, peak[:, np.abs(np.arange(peak.shape[1]) - 1) % peak.shape[1]])
    return peak, running_median(paired, NEIGHBOURING_SECONDS), np.maximum(quiet, FAINTEST_MILLIVOLTS / 10)


def _weights(peak: Floats, level: Floats, floor: Floats) -> Floats:
    """Each band's share in each second; all zero where no lead is of use."""
    weights = np.square(np.clip(level / floor, *WEIGHTED_CONTRAST) - WEIGHTED_CONTRAST[0])
    flat = peak < FLAT_MILLIVOLTS
    weights *= (level > FAINTEST_MILLIVOLTS) & ~flat
    # A lead jumps as it comes off or back. It still counts if the others are no better.
    weights[maximum_filter1d(flat, 3) | (peak > JUMP * level)] *= DISTRUST
    return np.asarray(weights / np.maximum(weights.sum(0), 1e-9), np.float32)


def _judge(blocks: Floats, weights: Floats, level: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """For each second: the contrast of all bands, and whether there are beats in them."""
    # A second in which no band has weight would otherwise pass for quiet.
    shares = np.where(weights.any(0), weights, 1 / len(weights)).astype(np.float32)
    # Beats coincide across leads and noise does not, so the bands are judged as a sum.
    pooled = _mix(shares / level, blocks)
    _, (pooled_level,), (pooled_quiet,) = _levels(pooled[None])
    contrast = pooled_level / running_median(pooled_quiet, NEIGHBOURING_SECONDS)
    beating = contrast > LEAST_CONTRAST
    # The rhythm of much taller beats nearby says nothing of a pause.
    height = (shares * level).sum(0)
    sunken = maximum_filter1d(height, NEIGHBOURING_SECONDS) > SUNKEN * height
    seconds = np.flatnonzero(~beating & ~sunken & (contrast > RHYTHMIC_CONTRAST))
    if len(seconds) and len(pooled) >= SHORTEST_RHYTHM_SECONDS:
        beating[seconds] = _autocorrelation(pooled, pooled_level, seconds) > RHYTHMIC_CORRELATION
    return contrast, beating


def _autocorrelation(blocks: Floats, level: Floats, seconds: Integers) -> Floats:
    """Around each of these seconds, the largest at any interval between beats."""
    block = blocks.shape[1]
    around = blocks[neighbourhoods(len(blocks), NEIGHBOURING_SECONDS)[seconds]].reshape(len(seconds), -1)
    # Neither one tall artefact nor a slow swell of noise should decide.
    around = np.minimum(around, level[seconds, None])
    around -= uniform_filter1d(around, block)
    products = np.fft.irfft(np.abs(np.fft.rfft(around, 2 * around.shape[1])) ** 2)
    shortest, longest = (round(interval * block) for interval in INTERVAL_SECONDS)
    return np.asarray(products[:, shortest:longest].max(1) / np.maximum(products[:, 0], 1e-9), np.float32)


def _mix(weights: Floats, blocks: Floats) -> Floats:
    return np.asarray(np.einsum("lb,lbs->bs", weights, blocks), np.float32)
