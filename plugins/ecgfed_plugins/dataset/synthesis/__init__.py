"""Seeded synthetic ECGs: two leads with beats of the AAMI classes, or twelve with diagnoses."""

import math
from collections.abc import Mapping

import numpy as np

from ecgfed_core.contracts import STANDARD_LEADS, UNLABELLED, Annotations, Recording

from .artefacts import draw_noise
from .findings import draw_patient, draw_patient_leads, draw_patient_rhythm
from .rhythm import draw_rhythm, draw_sinus_rhythm
from .twelve_leads import DERIVATION, draw_twelve_leads
from .waves import LEADS, draw_trace

__all__ = ["synthesise", "synthesise_diagnosis", "synthesise_findings"]

LOWEST_RATE = 50.0  # Any slower, and a narrow QRS can fall between two samples.


def synthesise(
    rng: np.random.Generator, seconds: float, rate: float = 360.0, noise: float = 1.0
) -> Recording:
    """Draw one patient and record them. Neither `rate` nor `noise` changes the heart that is drawn."""
    length = _length(seconds, rate, noise)
    rhythm = draw_rhythm(rng, seconds)
    signal, peaks = draw_trace(rng, rhythm, length, rate)
    signal += noise * draw_noise(rng, len(LEADS), length, rate, rhythm.breathing_hz)
    inside = (peaks >= 0) & (peaks < length)
    return Recording(signal, rate, tuple(LEADS), Annotations(peaks[inside], rhythm.labels[inside]))


def synthesise_diagnosis(
    rng: np.random.Generator, label: int, seconds: float, rate: float = 360.0, noise: float = 1.0
) -> Recording:
    """Twelve leads in sinus rhythm, of a patient who is normal (0), or has RBBB (1) or Brugada (2)."""
    length = _length(seconds, rate, noise)
    rhythm = draw_sinus_rhythm(rng, seconds)
    measured, peaks = draw_twelve_leads(rng, label, rhythm, length, rate)
    measured += noise * draw_noise(rng, len(measured), length, rate, rhythm.breathing_hz)
    peaks = peaks[(peaks >= 0) & (peaks < length)]
    marks = Annotations(peaks, np.full_like(peaks, UNLABELLED))
    return Recording(DERIVATION @ measured, rate, STANDARD_LEADS, marks, label=label)


def synthesise_findings(
    rng: np.random.Generator,
    prevalences: Mapping[str, float],
    seconds: float,
    rate: float = 200.0,
    noise: float = 1.0,
) -> Recording:
    """Twelve leads of a patient with an age, a sex, and each of `FINDINGS` by about its prevalence."""
    length = _length(seconds, rate, noise)
    patient = draw_patient(rng, prevalences)
    rhythm = draw_patient_rhythm(rng, patient, seconds)
    measured, peaks = draw_patient_leads(rng, patient, rhythm, length, rate)
    measured += noise * draw_noise(rng, len(measured), length, rate, rhythm.breathing_hz)
    peaks = peaks[(peaks >= 0) & (peaks < length)]
    marks = Annotations(peaks, np.full_like(peaks, UNLABELLED))
    fields = {"age": str(patient.age), "sex": "M" if patient.male else "F"}
    return Recording(
        DERIVATION @ measured, rate, STANDARD_LEADS, marks, findings=patient.findings, fields=fields
    )


def _length(seconds: float, rate: float, noise: float) -> int:
    """The number of samples, once the arguments are checked."""
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be finite and above 0, not {seconds}")
    if not LOWEST_RATE <= rate < math.inf:
        raise ValueError(f"rate must be finite and at least {LOWEST_RATE:g}, not {rate}")
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise must be finite and at least 0, not {noise}")
    return max(1, round(seconds * rate))
