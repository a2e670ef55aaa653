"""Detection a stretch at a time, so that time is linear in a record's length and memory is constant."""

from collections.abc import Callable

import numpy as np

from ecgfed_core.contracts import WHOLE_RECORD, Floats, Integers

ADAPTIVE = {WHOLE_RECORD: 'Use annotated beats, or set privacy.unit = "patient" and split.by = "patient".'}

SHORTEST_SECONDS = 1
# Read on each side of a stretch, so that thresholds have settled where it starts.
CONTEXT_SECONDS = 12
# Two stretches may place a beat at their seam a little differently. Both report it, and one is kept.
SEAM_SECONDS = 0.05


def find_in_stretches(
    find: Callable[[Floats], Integers], signal: Floats, rate: float, seconds: float
) -> Integers:
    """Join what `find` gives for overlapping stretches of a (leads, samples) signal."""
    length, found = signal.shape[1], np.zeros(0, np.int64)
    if length < SHORTEST_SECONDS * rate:
        return found
    context, seam = round(CONTEXT_SECONDS * rate), round(SEAM_SECONDS * rate)
    starts = range(0, max(length - context, 1), round(seconds * rate))
    parts, last = [found], -length
    for start, stop in zip(starts, [*starts[1:], length], strict=True):
        first = max(start - context, 0)
        peaks = first + find(signal[:, first : stop + context])
        parts.append(peaks[(peaks >= max(start - seam, last + 2 * seam)) & (peaks < stop + seam)])
        last = parts[-1].max(initial=last)
    return np.concatenate(parts)
