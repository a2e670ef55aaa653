"""The beats of one recording, with the rhythm around each."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ecgfed_core.contracts import UNLABELLED, Annotations, Floats, Integers
from ecgfed_plugins.shared.signal.pattern import pattern_around

RR_HORIZONS = (10, 100)
LONE_BEAT_RR = 1.0
# ANSI/AAMI EC57's window for matching a detection with an annotation.
MATCH_SECONDS = 0.15
# The label of a detection that matches no annotation.
SPURIOUS = -2
TEMPLATE_BEATS = 5000


@dataclass(frozen=True)
class Beats:
    """A row per beat. `samples` are the R peaks. `pattern` has no columns unless it was asked for."""

    signal: Floats
    rr: Floats
    rr_means: Floats
    pattern: Floats
    labels: Integers
    samples: Integers

    def only(self, keep: NDArray[np.bool_]) -> Self:
        return (
            self
            if keep.all()
            else replace(self, **{f.name: getattr(self, f.name)[keep] for f in fields(self)})
        )

    @property
    def template(self) -> Floats:
        """The median beat; of a long record, over an even sample."""
        sample = self.signal[:: -(-len(self.signal) // TEMPLATE_BEATS)]
        return np.asarray(np.median(sample, 0), np.float32)


def cut_beats(
    signal: Floats,
    rate: float,
    found: Annotations,
    before: int,
    after: int,
    pad: bool = False,
    with_pattern: bool = True,
) -> Beats:
    """Cut a window round each peak. A peak that is dropped at an edge still counts towards the rhythm."""
    rr, rr_means = _rhythm(found.samples / rate)
    size, length = before + after, signal.shape[1]
    whole = has_window(found.samples, before, after, length)
    kept = whole | pad
    starts = found.samples[kept] - before
    if length >= size:
        windows = sliding_window_view(signal, size, axis=1).transpose(1, 0, 2)[starts.clip(0, length - size)]
    else:
        windows = np.zeros((len(starts), len(signal), size), np.float32)
    for row in np.flatnonzero(~whole[kept]):
        places = starts[row] + np.arange(size)
        windows[row] = signal[:, places.clip(0, length - 1)] * ((places >= 0) & (places < length))
    pattern = pattern_around(signal[0], rate, found.samples, rr[:, 0]) if with_pattern else rr[:, :0]
    return Beats(windows, rr[kept], rr_means[kept], pattern[kept], found.labels[kept], found.samples[kept])


def has_window(samples: Integers, before: int, after: int, length: int) -> NDArray[np.bool_]:
    return (samples >= before) & (samples + after <= length)


def match_peaks(peaks: Integers, marks: Annotations, rate: float) -> tuple[Integers, Annotations]:
    """Each peak's label, from the annotation that no nearer peak matches, and the annotations missed."""
    if not (len(peaks) and len(marks.samples)):
        return np.full(len(peaks), SPURIOUS), marks
    nearest = _nearest(marks.samples, peaks)
    mutual = _nearest(peaks, marks.samples)[nearest] == np.arange(len(peaks))
    matched = mutual & (np.abs(marks.samples[nearest] - peaks) <= MATCH_SECONDS * rate)
    missed = np.setdiff1d(np.flatnonzero(marks.labels != UNLABELLED), nearest[matched])
    return np.where(matched, marks.labels[nearest], SPURIOUS), Annotations(
        marks.samples[missed], marks.labels[missed]
    )


def _nearest(rising: Integers, places: Integers) -> NDArray[Any]:
    return np.searchsorted((rising[:-1] + rising[1:]) / 2, places)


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
