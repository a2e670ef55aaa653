"""Twelve leads of a patient with any number of diagnoses, whose age and sex show as well."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ecgfed_core.contracts import Floats, Integers

from .rhythm import MARGIN, SHORTEST_RR, N, Reals, Rhythm
from .twelve_leads import R_WAVE, T_WAVE, blocked, lead_axes
from .waves import (
    FALL,
    PEAK,
    QRS,
    RISE,
    ST_T,
    TIMING,
    VECTOR,
    dipole,
    fibrillation,
    narrow_complex,
    p_waves,
    render,
    repeated,
)

FINDINGS = ("AF", "SB", "STach", "IAVB", "RBBB", "LAD")
YOUNGEST, OLDEST = 18, 89


@dataclass(frozen=True)
class Patient:
    age: int
    male: bool
    findings: Mapping[str, bool]

    @property
    def aged(self) -> float:
        """From 0 for the youngest to 1 for the oldest."""
        return (self.age - YOUNGEST) / (OLDEST - YOUNGEST)


def draw_patient(rng: np.random.Generator, prevalences: Mapping[str, float]) -> Patient:
    """Fibrillation and blocks grow commoner with age. There is one rhythm, and no PR without a P wave."""
    patient = Patient(int(rng.integers(YOUNGEST, OLDEST + 1)), bool(rng.random() < 0.5), {})
    risk = 0.5 + patient.aged
    chances = np.cumsum([risk * prevalences["AF"], prevalences["SB"], prevalences["STach"]])
    rhythm = np.searchsorted(chances, rng.random())
    findings = {name: bool(rhythm == place) for place, name in enumerate(FINDINGS[:3])}
    findings |= {name: bool(rng.random() < risk * prevalences[name]) for name in FINDINGS[3:]}
    findings["IAVB"] &= not findings["AF"]
    return replace(patient, findings=findings)


def draw_patient_rhythm(rng: np.random.Generator, patient: Patient, seconds: float) -> Rhythm:
    has = patient.findings
    rates = (70, 130) if has["AF"] else (42, 58) if has["SB"] else (103, 135) if has["STach"] else (62, 97)
    usual_rr, breathing_hz = 60 / rng.uniform(*rates), rng.uniform(0.18, 0.35)
    beats = np.arange(int((seconds + 2 * MARGIN) / SHORTEST_RR) + 2)
    if has["AF"]:
        variation = rng.normal(-0.02, 0.2, len(beats))
    else:  # The swing of the rate with each breath fades with age.
        breath = np.sin(2 * np.pi * (breathing_hz * usual_rr * beats + rng.random()))
        variation = (0.05 - 0.04 * patient.aged) * breath + rng.normal(0, 0.006, len(beats))
    onsets = (
        np.cumsum(np.maximum(usual_rr * np.exp(variation), SHORTEST_RR)) - MARGIN - rng.uniform(0, usual_rr)
    )
    onsets = onsets[onsets < seconds + MARGIN]
    return Rhythm(onsets, onsets, np.full(len(onsets), N, np.int64), usual_rr, breathing_hz, has["AF"])


def draw_patient_leads(
    rng: np.random.Generator, patient: Patient, rhythm: Rhythm, length: int, rate: float
) -> tuple[Floats, Integers]:
    """The eight measured leads without noise, and each beat's R peak, which may lie off the record."""
    shape = _complex(rng, patient)
    shape[ST_T, TIMING] *= np.cbrt(rhythm.usual_rr)
    if patient.findings["RBBB"]:
        shape = blocked(rng, shape)
    waves = repeated(rhythm.onsets, shape)
    waves[:, VECTOR] *= rng.normal(1, 0.03, (len(waves), 1))
    if rhythm.fibrillating:
        atria = fibrillation(rng, rhythm.onsets[0], rhythm.onsets[-1])
    else:
        normal_pr = rng.uniform(0.125, 0.165) + 0.025 * patient.aged
        atria = p_waves(rng, rhythm, rng.uniform(0.22, 0.3) if patient.findings["IAVB"] else normal_pr)
    signal = render(np.concatenate([waves, atria]), lead_axes(rng), length, rate)
    return signal, np.rint((rhythm.onsets + shape[R_WAVE, PEAK]) * rate).astype(np.int64)


def _complex(rng: np.random.Generator, patient: Patient) -> Reals:
    """With age the QRS shrinks and turns to the left, and T flattens. Men have a wider QRS, a higher ST."""
    shape, aged = narrow_complex(rng), patient.aged
    qrs = shape[QRS, VECTOR]
    qrs *= (1.7 - 0.8 * aged) * rng.lognormal(0, 0.1) / np.linalg.norm(qrs[R_WAVE])
    axis = rng.uniform(-75, -38) if patient.findings["LAD"] else max(-15, rng.normal(70 - 50 * aged, 12))
    # The axis is that of the QRS's area.
    x, y, _ = (shape[QRS, RISE] + shape[QRS, FALL]) @ qrs
    turned = (qrs[:, 0] + 1j * qrs[:, 1]) * np.exp(1j * (np.radians(axis) - np.arctan2(y, x)))
    qrs[:, 0], qrs[:, 1] = turned.real, turned.imag
    shape[QRS, TIMING] *= 1.04 if patient.male else 0.92
    t_wave = dipole((0.5 - 0.36 * aged) * rng.lognormal(0, 0.1), rng.normal(45, 12), rng.normal(0.5, 0.15))
    shape[ST_T, VECTOR] = 0.1 * t_wave + (0, 0, 0.05 * patient.male), t_wave
    shape[T_WAVE, PEAK] += 0.02 * aged
    return shape
