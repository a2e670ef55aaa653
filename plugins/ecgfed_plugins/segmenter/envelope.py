"""One trace of QRS strength from all leads: near 1 at a typical beat, and near 0 between beats."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from ecgfed_core.data.recording import Floats
from ecgfed_plugins.segmenter.filters import band_pass, running_median, smoother

BAND_HZ = (6, 25)
FILTER_SECONDS = 0.3
LOWEST_RATE = 90
COMPLEX_SECONDS = 0.14
# Root mean square within the band. A narrow complex of about 0.03 mV has this much.
FAINTEST_MILLIVOLTS = 0.008
FLAT_MILLIVOLTS = 0.0002
NEIGHBOURING_SECONDS = 9
# Contrast is the height of peaks over the floor between them. A lead gains weight between these values, and
# the upper one lets all clean leads count alike, since an ectopic beat may be small in the cleanest.
WEIGHTED_CONTRAST = (2, 10)
# Noise seldom keeps this contrast up for several seconds.
LEAST_CONTRAST = 3.5
# A peak this many times a typical beat is more likely an artefact.
JUMP = 4
DISTRUST = 0.05
# Limits what an artefact on one lead adds.
TALLEST = 2


@dataclass(frozen=True)
class Envelope:
    """`strength` has a value for every `step` samples, and `weights` a column for every `block` of those."""

    strength: Floats
    weights: Floats
    step: int
    block: int


def envelope(signal: Floats, rate: float) -> Envelope:
    amplitude, step = _band_amplitude(signal, rate)
    length, block = amplitude.shape[1], round(rate / step)
    # The filter rings at a record's ends, which must not pass for the height of beats.
    margin = round(FILTER_SECONDS / 2 * rate / step)
    inner = np.pad(amplitude[:, margin:-margin], ((0, 0), (margin, margin)), "reflect")
    steady = _in_blocks(inner, block)

    peak, level, quiet = _levels(steady)
    floor = np.maximum(quiet, uniform_filter1d(quiet, 3))
    weights = _weights(peak, level, floor)

    # Beats coincide across leads and noise does not, so the leads are judged as a sum.
    level = np.maximum(level, FAINTEST_MILLIVOLTS)
    _, pooled_level, pooled_quiet = _levels(_mix(weights / level, steady)[None])
    weights *= pooled_level > LEAST_CONTRAST * running_median(pooled_quiet, NEIGHBOURING_SECONDS)

    scaled = _in_blocks(amplitude, block) - floor[..., None]
    scaled /= np.maximum(level - floor, level / 2)[..., None]
    return Envelope(_mix(weights, scaled.clip(max=TALLEST)).ravel()[:length], weights, step, block)


def _band_amplitude(signal: Floats, rate: float) -> tuple[Floats, int]:
    """The moving root mean square of the QRS band, and how many samples each value stands for."""
    step = max(int(rate // LOWEST_RATE), 1)
    band = band_pass(*BAND_HZ, FILTER_SECONDS, rate, step)(signal)
    return np.sqrt(smoother(COMPLEX_SECONDS, rate / step, 2)(np.square(band, out=band))), 2 * step


def _in_blocks(values: Floats, block: int) -> Floats:
    return np.pad(values, ((0, 0), (0, -values.shape[1] % block)), "reflect").reshape(len(values), -1, block)


def _levels(blocks: Floats) -> tuple[Floats, Floats, Floats]:
    """For each second: its peak, the typical height of beats around it, and its lower quartile."""
    ranked = np.sort(blocks)
    peak, quiet = ranked[..., -1], ranked[..., blocks.shape[-1] // 4]
    # At a slow rate a second may hold no beat, but most pairs of seconds do.
    paired = np.maximum(peak, peak[:, np.abs(np.arange(peak.shape[1]) - 1) % peak.shape[1]])
    return peak, running_median(paired, NEIGHBOURING_SECONDS), np.maximum(quiet, FAINTEST_MILLIVOLTS / 10)


def _weights(peak: Floats, level: Floats, floor: Floats) -> Floats:
    """Each lead's share in each second; all zero where no lead is of use."""
    weights = np.square(np.clip(level / floor, *WEIGHTED_CONTRAST) - WEIGHTED_CONTRAST[0])
    flat = peak < FLAT_MILLIVOLTS
    weights *= (level > FAINTEST_MILLIVOLTS) & ~flat
    # A lead jumps as it comes off or back. It still counts if the others are no better.
    weights[maximum_filter1d(flat, 3) | (peak > JUMP * level)] *= DISTRUST
    return np.asarray(weights / np.maximum(weights.sum(0), 1e-9), np.float32)


def _mix(weights: Floats, blocks: Floats) -> Floats:
    return np.asarray(np.einsum("lb,lbs->bs", weights, blocks), np.float32)
