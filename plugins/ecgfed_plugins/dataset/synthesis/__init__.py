"""Seeded synthetic ECGs, with beats of the AAMI classes N, S, V, F and Q."""

import math

import numpy as np

from ecgfed_core.data.recording import Annotations, Recording

from .artefacts import draw_noise
from .rhythm import draw_rhythm
from .waves import LEADS, draw_trace

__all__ = ["synthesise"]

LOWEST_RATE = 50.0  # Any slower, and a narrow QRS can fall between two samples.


def synthesise(
    rng: np.random.Generator, seconds: float, rate: float = 360.0, noise: float = 1.0
) -> Recording:
    """Draw one patient and record them. Neither `rate` nor `noise` changes the heart that is drawn."""
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be finite and above 0, not {seconds}")
    if not LOWEST_RATE <= rate < math.inf:
        raise ValueError(f"rate must be finite and at least {LOWEST_RATE:g}, not {rate}")
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise must be finite and at least 0, not {noise}")
    length = max(1, round(seconds * rate))
    rhythm = draw_rhythm(rng, seconds)
    signal, peaks = draw_trace(rng, rhythm, length, rate)
    signal += noise * draw_noise(rng, len(LEADS), length, rate, rhythm.breathing_hz)
    inside = (peaks >= 0) & (peaks < length)
    return Recording(signal, rate, tuple(LEADS), Annotations(peaks[inside], rhythm.labels[inside]))
