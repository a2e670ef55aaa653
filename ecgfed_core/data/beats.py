"""The beats of one recording, with the rhythm around each."""

from dataclasses import dataclass

import numpy as np

from ecgfed_core.data.recording import Annotations, Floats, Integers, Recording

RR_HORIZONS = (10, 100)
LONE_BEAT_RR = 1.0


@dataclass(frozen=True)
class Beats:
    """A row per beat; `contracts.Input` describes the arrays. `peak` is R's index in each window."""

    signal: Floats
    rr: Floats
    rr_means: Floats
    labels: Integers
    samples: Integers
    peak: int


def cut_beats(recording: Recording, found: Annotations, before: int, after: int) -> Beats:
    """Cut a window round each peak. Peaks too near an edge still count towards the rhythm."""
    rr, rr_means = _rhythm(found.samples / recording.rate)
    whole = (found.samples >= before) & (found.samples + after <= recording.signal.shape[1])
    samples = found.samples[whole]
    windows = recording.signal[:, samples[:, None] + np.arange(-before, after)]
    signal = np.ascontiguousarray(windows.transpose(1, 0, 2))
    return Beats(signal, rr[whole], rr_means[whole], found.labels[whole], samples, before)


def _rhythm(seconds: np.ndarray) -> tuple[Floats, Floats]:
    count = len(seconds)
    horizons = (*RR_HORIZONS, 2 * count)
    if count < 2:
        return np.full((count, 2), LONE_BEAT_RR, "f4"), np.full((count, len(horizons)), LONE_BEAT_RR, "f4")
    intervals = np.pad(np.diff(seconds), 1, mode="edge")
    index = np.arange(count)
    means = []
    for horizon in horizons:
        first, last = np.maximum(index - horizon // 2, 0), np.minimum(index + horizon // 2, count - 1)
        means.append((seconds[last] - seconds[first]) / (last - first))
    return np.stack([intervals[:-1], intervals[1:]], 1).astype("f4"), np.stack(means, 1).astype("f4")
