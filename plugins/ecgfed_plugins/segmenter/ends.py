"""Whether a complex that an end of the signal cuts through is a beat of that signal.

Its own tip cannot say: the tip may be out of sight, and comes at another time on each lead. So the part in
sight is matched against the whole beats beside it, and the complex counts if its middle is then inside.
"""

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.segmenter.envelope import Envelope

Positions = NDArray[np.float64]

# A peak this near an end may be cut.
CUT_SECONDS = 0.07
# How far its middle is sought on each side of the end, and how much of the signal is compared.
INSIDE_SECONDS, OUTSIDE_SECONDS, MATCHED_SECONDS = 0.1, 0.2, 0.15
MATCHED_HZ = 100
FEWEST_WHOLE, MOST_WHOLE = 2, 8
# Values of the envelope on each side of a peak that place its centre.
CENTRE_REACH = 3
# A complex's power is centred about this long after its R peak.
CENTRE_DELAY_SECONDS = 0.004
# A cut complex that is like no other needs this strength.
UNMATCHED_STRENGTH = 0.5


def settle_ends(
    signal: Floats, rate: float, trace: Envelope, at: Integers, leads: Integers, peaks: Integers
) -> Integers:
    """`peaks`, whose first and last are moved into the signal if they count, and out of it if not."""
    if len(at) < FEWEST_WHOLE + 2:
        return peaks
    peaks, last = peaks.copy(), signal.shape[1] - 1
    for end, inward in ((0, slice(1, -1)), (-1, slice(-2, 0, -1))):
        if CUT_SECONDS * rate < at[end] * trace.step < last - CUT_SECONDS * rate:
            continue
        # The centre of power is much the same on every lead, and the tip is where annotators put a beat.
        centres = _centres(trace, at[inward][:MOST_WHOLE]) - CENTRE_DELAY_SECONDS * rate
        middles, lead = (centres + peaks[inward][:MOST_WHOLE]) / 2, signal[leads[end]]
        middle = _cut_middle(lead[::-1], rate, last - middles) if end else _cut_middle(lead, rate, middles)
        if middle is not None:
            peaks[end] = peaks[end].clip(0, last) if middle >= -0.5 else -1
        elif trace.strength[at[end]] < UNMATCHED_STRENGTH:
            peaks[end] = -1
    return peaks


def _centres(trace: Envelope, at: Integers) -> Positions:
    """In samples, and more finely than the envelope's step."""
    around = at[:, None] + np.arange(-CENTRE_REACH, CENTRE_REACH + 1)
    power = np.maximum(trace.strength.take(around, mode="clip"), 1e-6) ** 4
    return np.asarray(trace.step * (around * power).sum(1) / power.sum(1), np.float64)


def _cut_middle(lead: Floats, rate: float, middles: Positions) -> float | None:
    """The middle of the complex at the lead's start; None if a flat line fits better than any whole one."""
    seen = np.arange(0, round(MATCHED_SECONDS * rate), max(int(rate // MATCHED_HZ), 1))
    shifts = np.arange(-round(INSIDE_SECONDS * rate), round(OUTSIDE_SECONDS * rate))
    starts = (np.rint(middles).astype(np.int64)[:, None] + shifts).clip(0, len(lead) - 1 - seen[-1])
    misfit = (lead[seen[:, None, None] + starts] - lead[seen, None, None]).var(0)
    beat, shift = np.unravel_index(misfit.argmin(), misfit.shape)
    return float(middles[beat] - starts[beat, shift]) if misfit[beat, shift] < lead[seen].var() else None
