import numpy as np

from ecgfed_core.contracts import Floats, Integers


def keep_apart(peaks: Integers, heights: Floats, least: float, length: int) -> Integers:
    """The peaks within `length`, in order; of two that are under `least` samples apart, the higher."""
    order = np.argsort(peaks, kind="stable")
    order = order[(peaks[order] >= 0) & (peaks[order] < length)]
    peaks, heights, kept = peaks[order], heights[order], np.ones(len(order), np.bool_)
    first, stop = np.searchsorted(peaks, peaks - least, "right"), np.searchsorted(peaks, peaks + least)
    crowded = np.flatnonzero(stop - first > 1)
    for index in crowded[np.argsort(-heights[crowded], kind="stable")]:
        if kept[index]:
            kept[first[index] : stop[index]] = False
            kept[index] = True
    return peaks[kept]
