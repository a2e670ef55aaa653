"""What beats look like: bumps of a cardiac dipole, projected on the lead axes.

A wave is a row (peak time, rise, fall, x, y, z): a Gaussian with a width in seconds for each side,
times a vector in millivolts with x to the patient's left, y to the feet and z to the front.
"""

import math

import numpy as np

from ecgfed_core.contracts import Floats, Integers

from .rhythm import F, N, Q, Reals, Rhythm, S, V

LEADS = {"II": (0.5, 0.866, 0.0), "V1": (-0.45, 0.0, 0.89)}
AXES = np.array(list(LEADS.values()))
PEAK, RISE, FALL = range(3)
TIMING, VECTOR = slice(0, 3), slice(3, 6)
QRS, ST_T = slice(0, 4), slice(4, 6)  # The rows of a ventricular complex, timed from QRS onset.
REACH = 3.5  # Widths from its peak at which a wave is too small to draw.


def draw_trace(rng: np.random.Generator, rhythm: Rhythm, length: int, rate: float) -> tuple[Floats, Integers]:
    """The noiseless leads, and each beat's main deflection in lead II, which may lie off the record."""
    onsets, labels, count = rhythm.onsets, rhythm.labels, len(rhythm.labels)
    focus_axes = (rng.normal(70, 22) if rng.random() < 0.6 else rng.normal(-95, 22) for _ in range(2))
    shapes = np.stack(
        [
            _conducted(rng),
            *(_wide(rng, axis, rng.uniform(0.12, 0.175), rng.choice((-1, 1))) for axis in focus_axes),
            _wide(rng, rng.normal(-85, 15), rng.uniform(0.15, 0.19), -1),
        ]
    )
    focus = 1 + (rng.random(count) < rng.choice((0, 0.3)))
    shape = np.select([labels == V, labels == Q], [focus, 3], 0)
    complexes = shapes[shape]
    # A fusion beat is two wavefronts, each of which captures part of the ventricles.
    fused = np.flatnonzero(labels == F)
    share = (rng.uniform(0.25, 0.55) + rng.uniform(-0.15, 0.15, len(fused)))[:, None, None]
    ectopic = shapes[focus[fused]]
    ectopic[..., VECTOR] *= share
    ectopic[..., TIMING] *= 0.9
    complexes[fused, :, VECTOR] *= 1 - share
    complexes[fused, :, PEAK] += 0.015
    complexes, beat = np.concatenate([complexes, ectopic]), np.concatenate([np.arange(count), fused])

    # QT follows Fridericia's cube root, and remembers the usual rate as well as the last interval.
    rr = 0.5 * (np.diff(onsets, prepend=onsets[0] - rhythm.usual_rr) + rhythm.usual_rr)
    complexes[:, ST_T, TIMING] *= np.cbrt(rr)[beat, None, None]
    breath = 1 + rng.uniform(0.02, 0.1) * np.sin(2 * np.pi * rhythm.breathing_hz * onsets)
    complexes[..., VECTOR] *= breath[beat, None, None] * rng.normal(1, 0.04, (len(beat), 6, 1))
    complexes[..., TIMING] *= rng.normal(1, 0.015, (len(beat), 1, 1))
    complexes[..., PEAK] += onsets[beat, None]

    spike = [
        -0.012,
        *[max(0.002, 0.6 / rate)] * 2,
        *dipole(rng.uniform(0.25, 1.5), rng.normal(60, 25), -0.5),
    ]
    atria = fibrillation(rng, onsets[0], onsets[-1]) if rhythm.fibrillating else p_waves(rng, rhythm)
    waves = np.concatenate(
        [complexes.reshape(-1, 6), atria, repeated(onsets[labels == Q], np.array([spike]))]
    )
    # The padding lets a beat that straddles an end be located like any other.
    span = np.arange(round(0.015 * rate), round(0.125 * rate))
    pad = int(span[-1]) + 1
    waves[:, PEAK] += pad / rate
    signal = render(waves, AXES, length + 2 * pad, rate)

    # One polarity for each shape, or the mark on a biphasic QRS would hop between R and S.
    heights = shapes[:, QRS, VECTOR] @ AXES[0]
    polarity = np.sign(heights.max(axis=1) + heights.min(axis=1))[shape, None]
    starts = np.rint(onsets * rate).astype(np.int64)
    windows = signal[0].take(starts[:, None] + span + pad, mode="clip")
    peaks = starts + span[np.where(labels[:, None] == F, np.abs(windows), polarity * windows).argmax(axis=1)]
    return signal[:, pad:-pad].copy(), peaks


def dipole(size: float, degrees: float, forward: float) -> Reals:
    """`degrees` is the frontal axis as cardiologists give it: 0 to the left, 90 to the feet."""
    angle = math.radians(degrees)
    return np.array([size * math.cos(angle), size * math.sin(angle), size * forward])


def _conducted(rng: np.random.Generator) -> Reals:
    """A complex that came down the conduction system, which is slow in some patients."""
    if rng.random() < 0.1:
        return _wide(rng, rng.normal(35, 20), rng.uniform(0.12, 0.145), -1, size=0.65)
    return narrow_complex(rng)


def narrow_complex(rng: np.random.Generator) -> Reals:
    """Q, R, the posterior and the basal part of S, the ST segment, and T."""
    width, size, axis = rng.uniform(0.075, 0.108), rng.lognormal(0.2, 0.28), rng.triangular(-15, 55, 105)
    t_peak, t_size = rng.uniform(0.28, 0.34), rng.uniform(0.12, 0.45) * (-0.7 if rng.random() < 0.15 else 1)
    t_wave = dipole(t_size, axis + rng.normal(-5, 20), rng.normal(0.4, 0.5))
    waves = np.array(
        [
            [0.2, 0.08, 0.08, *dipole(size * rng.uniform(0.03, 0.2), axis + 180, rng.uniform(0.5, 1.5))],
            [0.46, 0.11, 0.09, *dipole(size, axis, rng.normal(-0.05, 0.15))],
            [0.6, 0.11, 0.13, *dipole(size * rng.uniform(0.05, 0.15), axis, -rng.uniform(3, 6))],
            [0.72, 0.09, 0.12, *dipole(size * rng.uniform(0.05, 0.45), rng.normal(-110, 25), -0.6)],
            [0.6 * t_peak, 0.05, 0.06, *(0.1 * t_wave + rng.normal(0, 0.035, 3))],
            [t_peak, rng.uniform(0.045, 0.062), rng.uniform(0.03, 0.042), *t_wave],
        ]
    )
    waves[QRS, TIMING] *= width
    return waves


def _wide(rng: np.random.Generator, axis: float, width: float, front: int, size: float = 1.0) -> Reals:
    """A complex that spread through muscle: slurred or notched, with ST and T opposite to the QRS."""
    size *= rng.lognormal(0.35, 0.28)
    forward = front * rng.uniform(0.5, 1.0) + 0.3
    late = dipole(size * rng.uniform(0.3, 0.75), axis + rng.normal(0, 20), forward)
    t_wave = dipole(-size * rng.uniform(0.25, 0.45), axis + rng.normal(0, 12), forward)
    t_peak = width + rng.uniform(0.18, 0.23)
    waves = np.array(
        [
            [0.17, 0.08, 0.1, *dipole(size * rng.uniform(0.05, 0.2), rng.uniform(0, 360), 0.3)],
            [0.44, 0.15, 0.11, *dipole(size, axis, forward)],
            [rng.uniform(0.58, 0.7), 0.07, 0.13, *late],
            [0.85, 0.1, 0.13, *dipole(size * rng.uniform(0, 0.3), axis + rng.normal(180, 40), -forward)],
            [width + 0.06, 0.045, 0.06, *(0.35 * t_wave)],
            [t_peak, rng.uniform(0.055, 0.07), rng.uniform(0.038, 0.05), *t_wave],
        ]
    )
    waves[QRS, TIMING] *= width
    return waves


def p_waves(rng: np.random.Generator, rhythm: Rhythm, pr: float | None = None) -> Reals:
    def p_wave(pr: float, size: float, axis: float) -> Reals:
        right, left = dipole(size, axis + 15, 0.6), dipole(0.8 * size, axis - 20, -0.3)
        return np.array([[0.036 - pr, 0.016, 0.018, *right], [0.068 - pr, 0.017, 0.015, *left]])

    pr = pr or rng.triangular(0.125, 0.155, 0.22)
    sinus = p_wave(pr, rng.uniform(0.07, 0.16), rng.normal(55, 12))
    ectopic = p_wave(pr * rng.uniform(0.75, 1.05), rng.uniform(0.02, 0.12), rng.uniform(-130, 60))
    # The sinus node keeps its time through a V, so that beat's P is buried after the QRS onset.
    buried = (rhythm.labels == V) & (rhythm.due - pr > rhythm.onsets)
    on_time = buried | (rhythm.labels == N) | (rhythm.labels == F)
    waves = np.concatenate(
        [repeated(rhythm.due[on_time], sinus), repeated(rhythm.onsets[rhythm.labels == S], ectopic)]
    )
    waves[:, VECTOR] *= rng.normal(1, 0.08, (len(waves), 1))
    return waves


def fibrillation(rng: np.random.Generator, start: float, end: float) -> Reals:
    times = np.arange(start, end, rng.uniform(0.13, 0.19))
    wave = np.array([[0, 0.035, 0.022, *dipole(rng.uniform(0.03, 0.08), 80, 1.4)]])
    waves = repeated(times + rng.normal(0, 0.025, len(times)), wave)
    waves[:, VECTOR] *= rng.normal(0.7, 0.5, (len(waves), 3))
    return waves


def repeated(times: Reals, waves: Reals) -> Reals:
    copies = np.tile(waves, (len(times), 1))
    copies[:, PEAK] += np.repeat(times, len(waves))
    return copies


def render(waves: Reals, axes: Reals, length: int, rate: float) -> Floats:
    """Sum the waves, evaluating each only where it reaches so that the cost is linear in length."""
    peak, rise, fall = (waves[:, TIMING] * rate).T
    # Each side of a wave is a run of samples with one width.
    edges = np.ceil([peak - REACH * rise, peak, peak + REACH * fall]).clip(0, length).astype(np.int64)
    first, counts = edges[:2].ravel(), np.diff(edges, axis=0).ravel()
    samples = np.arange(counts.sum()) + np.repeat(first - (counts.cumsum() - counts), counts)
    widths = (samples - np.repeat(np.tile(peak, 2), counts)).astype(np.float32)
    widths /= np.repeat(np.concatenate([rise, fall]).astype(np.float32), counts)
    bumps = np.exp(-0.5 * widths * widths)
    heights = np.tile(axes @ waves[:, VECTOR].T, 2)
    leads = [np.bincount(samples, bumps * np.repeat(height, counts), length) for height in heights]
    return np.array(leads, dtype=np.float32)
