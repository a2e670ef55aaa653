"""When a patient's beats fall, and which class each one is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.contracts import Integers

Reals = NDArray[np.float64]

N, S, V, F, Q = range(5)
MARGIN = 2.0  # Seconds of beats beyond each end, so that a record starts and stops mid-rhythm.
SHORTEST_RR = 0.33


@dataclass(frozen=True)
class Rhythm:
    """Beats by QRS onset in seconds; `due` is when the sinus node would have brought each one."""

    onsets: Reals
    due: Reals
    labels: Integers
    usual_rr: float
    breathing_hz: float
    fibrillating: bool


def draw_rhythm(rng: np.random.Generator, seconds: float) -> Rhythm:
    fibrillating, has_pacemaker, has_s, has_v, has_bigeminy, has_runs, has_f = (
        rng.random(7) < (0.07, 0.26, 0.65, 0.72, 0.25, 0.4, 0.7)
    ).tolist()
    paced_rr = 60 / float(rng.choice((60, 65, 70, 75, 80)))
    # A demand pacemaker is silent only while the heart's own rhythm is faster.
    usual_rr = paced_rr * rng.uniform(0.72, 0.88) if has_pacemaker else 60 / rng.triangular(48, 70, 108)
    pacing_starts, pacing_stops = has_pacemaker * rng.uniform(0.02, 0.07), rng.uniform(0.12, 0.22)
    s_burden = (has_s and not fibrillating) * rng.uniform(0.03, 0.24)
    v_burden = has_v * rng.uniform(0.04, 0.28)
    f_burden = (has_v and has_f and not fibrillating) * rng.uniform(0.04, 0.15)
    s_coupling, v_coupling = rng.uniform(0.64, 0.91), rng.uniform(0.56, 0.84)

    most = int((seconds + 2 * MARGIN) / SHORTEST_RR) + 2
    breathing_hz = rng.uniform(0.18, 0.35)
    # Breathing, the baroreflex and slow drift, as cycles a beat.
    cycles = np.array([breathing_hz, rng.uniform(0.07, 0.12), rng.uniform(0.005, 0.02)]) * usual_rr
    swings = np.sin(2 * np.pi * (np.outer(np.arange(most), cycles) + rng.random(3)))
    variation = swings @ rng.uniform(0.005, (0.055, 0.03, 0.05)) + rng.normal(0, 0.01, most)
    intervals = usual_rr * np.exp(rng.normal(-0.02, 0.2, most) if fibrillating else variation)

    pacing = rng.random() < pacing_starts / (pacing_starts + pacing_stops)
    onset = due = -MARGIN - rng.uniform(0, usual_rr)
    label = before = N
    beats = []
    for rr, (chance, switch, spread) in zip(intervals.tolist(), rng.random((most, 3)).tolist(), strict=True):
        pacing = switch > pacing_stops if pacing else switch < pacing_starts
        jitter = 0.12 * (spread - 0.5)
        # An atrial ectopic resets the sinus node. A ventricular one does not: hence its full pause.
        if label == S:
            due = onset + rr * (1 + 0.3 * (1 - s_coupling))
        elif label == V and fibrillating:
            due = onset + rr * 1.2
        else:
            due = (onset if label == Q else due) + rr
        due = max(due, onset + SHORTEST_RR)
        if label == V:
            following = N
        elif pacing and label in (N, Q):
            following = Q
        elif label == S:
            following = S if has_runs and chance < 0.45 else N
        elif chance < (0.65 if has_bigeminy and before == V else v_burden):
            following = V
        elif chance > 1 - s_burden:
            following = S
        else:
            following = F if chance > 1 - s_burden - f_burden else N
        if has_pacemaker and following in (N, F) and due - onset > paced_rr:
            following = Q
        before, label = label, following
        if label == Q:
            onset += paced_rr
        elif label == S:
            onset += max(SHORTEST_RR, rr * (s_coupling + jitter))
        elif label == V:
            onset += max(SHORTEST_RR + 0.03, min(rr, usual_rr) * (v_coupling + jitter))
        else:
            onset = max(onset + SHORTEST_RR, due - (label == F) * (0.01 + 0.04 * spread))
        beats.append((onset, due, label))
        if onset > seconds + MARGIN:
            break
    onsets, dues, labels = np.array(beats).T
    return Rhythm(onsets, dues, labels.astype(np.int64), usual_rr, breathing_hz, fibrillating)


def draw_sinus_rhythm(rng: np.random.Generator, seconds: float) -> Rhythm:
    usual_rr, breathing_hz = 60 / rng.triangular(50, 70, 100), rng.uniform(0.18, 0.35)
    steady = np.arange(-MARGIN - rng.uniform(0, usual_rr), seconds + MARGIN, usual_rr)
    breath = np.sin(2 * np.pi * (breathing_hz * steady + rng.random()))
    onsets = steady + rng.uniform(0.005, 0.04) * breath + rng.normal(0, 0.006, len(steady))
    return Rhythm(onsets, onsets, np.full(len(onsets), N, np.int64), usual_rr, breathing_hz, False)
