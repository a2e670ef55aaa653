"""What each measure is called, what is usual, and the curves that turn its reading into features.

Every number is a round clinical limit, so no statistic of patients is needed. A usual ECG has features near
zero, which leaves all of a clipped gradient to what is unusual in it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ecgfed_core.contracts import Measure
from ecgfed_plugins.model.networks.measure_beat import LIMB_LEADS, UPRIGHT_T


class Curve(NamedTuple):
    """A soft step of this `height`. It is half done at `limit`, and nearly done two `width`s further."""

    limit: float
    width: float
    height: float = 1.0


class Scale(NamedTuple):
    """Each curve is zero at `typical`. `column` is the place among the readings called `key`."""

    key: str
    column: int
    measure: Measure
    typical: float
    curves: Sequence[Curve]


# Title, unit, usual range, typical value and curves.
OF_RECORD = {
    "rate": ("Heart rate", "bpm", (60, 100), 72, [(50, 3), (60, 2), (100, 4), (130, 10, 0.5), (75, 15, 0.5)]),
    "irregularity": ("Change in RR from beat to beat", "%", (0, 8), 2, [(10, 2.5)]),
    "p_likeness": ("Likeness of the P waves", "%", (80, 100), 95, [(60, 10)]),
    "prematurity": ("Prematurity of the earliest usual-shaped beat", "%", (0, 10), 2, [(10, 3), (20, 4)]),
    "odd_beats": ("Beats with another QRS shape", "%", (0, 5), 0, [(8, 3, 0.5)]),
    "pause": ("Longest RR against the usual one", "%", (100, 120), 103, [(130, 10, 0.5)]),
    "pr": ("PR interval", "ms", (120, 200), 160, [(200, 10), (220, 12), (110, 10, 0.5)]),
    "qrs": ("QRS duration", "ms", (70, 110), 90, [(120, 8)]),
    "qtc": ("QTc (Fridericia)", "ms", (350, 450), 410, [(460, 20, 0.5), (400, 30, 0.5)]),
    "qrs_axis": ("QRS axis", "°", (-30, 90), 45, [(-30, 8), (0, 12), (100, 10, 0.5)]),
    "t_axis": ("T axis", "°", (0, 80), 45, [(-15, 15, 0.3), (90, 15, 0.3)]),
    "lowest_t": ("Lowest T wave where it should be upright", "mV", (0.1, 0.6), 0.15, [(0.05, 0.04)]),
    "t_share": ("T wave against the QRS", "%", (10, 40), 18, [(8, 3)]),
}
# Title, and the width and height of one curve about the typical value.
OF_LEAD = {
    "p": ("P wave", 0.04, 0.3),
    "onset": ("First part of the QRS", 0.1, 0.3),
    "r": ("R wave", 0.4, 0.4),
    "s": ("Depth of the Q or S wave", 0.4, 0.4),
    "late": ("Late QRS", 0.12, 0.8),
    "st": ("ST level", 0.05, 0.4),
    "st_slope": ("Rise of the ST segment", 0.06, 0.4),
    "t": ("T wave", 0.15, 0.4),
}
# The usual range in millivolts, in the order of `OF_LEAD`. Its middle is taken as typical.
USUAL = {
    "I": [(0, 0.15), (-0.1, 0.3), (0.3, 1.3), (0, 0.3), (-0.1, 0.1), (-0.1, 0.1), (0, 0.1), (0.1, 0.4)],
    "II": [(0, 0.2), (-0.1, 0.3), (0.3, 1.5), (0, 0.3), (-0.1, 0.1), (-0.1, 0.1), (0, 0.1), (0.1, 0.4)],
    "aVF": [(0, 0.15), (-0.1, 0.2), (0, 1.1), (0, 0.4), (-0.1, 0.1), (-0.1, 0.1), (0, 0.1), (0, 0.3)],
    "V1": [(-0.1, 0.1), (0, 0.2), (0, 0.4), (0.3, 1.5), (-0.2, 0.1), (-0.05, 0.1), (-0.05, 0.1), (-0.2, 0.2)],
    "V2": [(0, 0.1), (0, 0.5), (0.1, 1.0), (0.4, 2.2), (-0.3, 0.1), (0, 0.2), (0, 0.2), (0.1, 0.9)],
    "V3": [(0, 0.1), (0, 0.5), (0.2, 1.5), (0.2, 1.8), (-0.2, 0.1), (-0.05, 0.2), (0, 0.2), (0.1, 0.9)],
    "V4": [(0, 0.1), (0, 0.4), (0.5, 2.3), (0, 1.2), (-0.2, 0.1), (-0.1, 0.1), (0, 0.15), (0.1, 0.7)],
    "V5": [(0, 0.1), (-0.1, 0.3), (0.6, 2.2), (0, 0.7), (-0.1, 0.1), (-0.1, 0.1), (0, 0.1), (0.1, 0.6)],
    "V6": [(0, 0.1), (-0.1, 0.3), (0.5, 1.7), (0, 0.3), (-0.1, 0.1), (-0.1, 0.1), (0, 0.1), (0.1, 0.4)],
}


def scales_for(leads: Sequence[str]) -> Iterator[Scale]:
    limbs = tuple(lead for lead in leads if lead in LIMB_LEADS)
    upright = tuple(lead for lead in leads if lead in UPRIGHT_T)
    axis = limbs if len(limbs) > 1 else ()
    read_in = {"qrs_axis": axis, "t_axis": axis, "lowest_t": upright, "t_share": upright}
    for key, (title, unit, usual, typical, curves) in OF_RECORD.items():
        if read_in.get(key, True):
            measure = Measure(title, unit, usual, read_in.get(key, ()))
            yield Scale(key, 0, measure, typical, [Curve(*curve) for curve in curves])
    for place, (key, (title, width, height)) in enumerate(OF_LEAD.items()):
        for column, lead in enumerate(leads):
            # These follow from I and II, and would add noise but no knowledge.
            if lead in ("III", "aVR", "aVL") and {"I", "II"} <= {*leads}:
                continue
            span = USUAL[lead][place] if lead in USUAL else None
            middle = sum(span) / 2 if span else 0
            measure = Measure(f"{title} in {lead}", "mV", span, (lead,))
            yield Scale(key, column, measure, middle, [Curve(middle, width, height)])
