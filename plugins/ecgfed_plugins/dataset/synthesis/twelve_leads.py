"""Twelve leads of a normal heart, of right bundle branch block, and of the Brugada pattern."""

import numpy as np

from ecgfed_core.contracts import Floats, Integers

from .rhythm import Reals, Rhythm
from .waves import PEAK, ST_T, TIMING, VECTOR, dipole, narrow_complex, p_waves, render, repeated

NORMAL, RBBB, BRUGADA = range(3)
R_WAVE, POSTERIOR_S, BASAL_S, T_WAVE = 1, 2, 3, 5  # Rows of a narrow complex.
LIMB_AXES = np.array([[1.0, 0, 0], [0.5, 0.866, 0]])
# V1 to V6: degrees from the patient's left towards the front, tilt to the feet, and gain from nearness.
CHEST = np.array(
    [[117, 0, 1], [95, 0.05, 1.5], [65, 0.15, 1.4], [40, 0.25, 1.3], [15, 0.25, 1.2], [-8, 0.2, 1]]
)
# A recorder measures I, II and V1 to V6. The other limb leads follow from I and II, noise and all.
DERIVATION = np.eye(12, 8, -4, dtype=np.float32)
DERIVATION[:6, :2] = np.array([[1, 0], [0, 1], [-1, 1], [-0.5, -0.5], [1, -0.5], [-0.5, 1]])


def draw_twelve_leads(
    rng: np.random.Generator, label: int, rhythm: Rhythm, length: int, rate: float
) -> tuple[Floats, Integers]:
    """The eight measured leads without noise, and each beat's R peak, which may lie off the record."""
    shape = narrow_complex(rng)
    if shape[T_WAVE, VECTOR] @ shape[R_WAVE, VECTOR] < 0:
        shape[ST_T, VECTOR] *= -1  # An inverted T would not be read as normal.
    shape[ST_T, TIMING] *= np.cbrt(rhythm.usual_rr)
    if label == RBBB:
        shape = blocked(rng, shape)
    waves = repeated(rhythm.onsets, shape)
    breath = 1 + rng.uniform(0.02, 0.1) * np.sin(2 * np.pi * rhythm.breathing_hz * waves[:, PEAK, None])
    waves[:, VECTOR] *= breath * rng.normal(1, 0.03, (len(waves), 1))
    signal = render(np.concatenate([waves, p_waves(rng, rhythm)]), lead_axes(rng), length, rate)

    # The outflow tract lies just under V1 to V3, so no distant dipole describes what they see of it.
    nearness = np.zeros((len(signal), 3))
    nearness[2:6, 0] = rng.uniform((0.6, 0.7, 0.15, 0), (1, 1.2, 0.6, 0.1))
    local = _coved(rng, shape) if label == BRUGADA else _early_repolarisation(rng, shape)
    signal += render(repeated(rhythm.onsets, local), nearness, length, rate)
    return signal, np.rint((rhythm.onsets + shape[R_WAVE, PEAK]) * rate).astype(np.int64)


def lead_axes(rng: np.random.Generator) -> Reals:
    """Hearts are turned, and electrodes placed, a little differently in everyone."""
    angles = np.radians(CHEST[:, 0] + rng.normal(0, 7) + rng.normal(0, 3, 6))
    gains = CHEST[:, 2:] * rng.lognormal(0, 0.1, (6, 1))
    return np.concatenate([LIMB_AXES, gains * np.stack([np.cos(angles), CHEST[:, 1], np.sin(angles)], 1)])


def blocked(rng: np.random.Generator, shape: Reals) -> Reals:
    """The right ventricle fires late, forwards and to the right: R' in V1, a broad S in I and V6."""
    late = dipole(rng.uniform(0.25, 0.55), rng.normal(185, 15), rng.uniform(1.0, 2.0))
    shape[[POSTERIOR_S, BASAL_S], VECTOR] *= rng.uniform(0.3, 0.6)
    shape[ST_T, PEAK] += 0.025
    shape[T_WAVE, VECTOR][2] *= 0.3
    shape[T_WAVE, VECTOR] -= rng.uniform(0.15, 0.3) * late
    peak = shape[R_WAVE, PEAK] + rng.uniform(0.056, 0.072)
    return np.vstack([shape, [peak, rng.uniform(0.014, 0.019), rng.uniform(0.015, 0.022), *late]])


def _coved(rng: np.random.Generator, shape: Reals) -> Reals:
    """A high J point, an ST segment that bulges as it falls, and a negative T. A quarter are faint."""
    height = rng.uniform(0.06, 0.16) if rng.random() < 0.25 else rng.uniform(0.2, 0.5)
    j_point, (t_peak, *t_widths) = shape[BASAL_S, PEAK] + rng.uniform(0.025, 0.04), shape[T_WAVE, TIMING]
    # The patient's own T is cancelled first, or it would hide the negative one.
    own_t = max(0.0, float(shape[T_WAVE, VECTOR] @ (-0.25, 0, 1.3)))
    return np.array(
        [
            [j_point, 0.012, rng.uniform(0.06, 0.085), height, 0, 0],
            [t_peak, *t_widths, -min(1, height / 0.2) * own_t - height * rng.uniform(0.5, 0.9), 0, 0],
        ]
    )


def _early_repolarisation(rng: np.random.Generator, shape: Reals) -> Reals:
    """The rising ST elevation of many healthy people, so that its level alone does not tell Brugada."""
    return np.array([[0.8 * shape[T_WAVE, PEAK], 0.09, 0.05, rng.exponential(0.05), 0, 0]])
