"""What each measure is called, what is usual, and the curves that turn its reading into features.

The numbers are round and fixed, so a run needs no statistic of its patients. A usual ECG has features near
zero, which leaves all of a clipped gradient to what is unusual in it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ecgfed_core.contracts import Measure
from ecgfed_plugins.model.networks.measure_beat import LEFT_LEADS, LIMB_LEADS, RIGHT_LEADS


class Curve(NamedTuple):
    """A soft step, half done at `limit` and nearly done two `width`s further.

    Noise falls on every weight alike, so a feature of greater `height` is learned from fewer patients.
    """

    limit: float
    width: float
    height: float


class Scale(NamedTuple):
    """Each curve is zero at `typical`. `column` is the place among the readings called `key`."""

    key: str
    column: int
    measure: Measure
    typical: float
    curves: Sequence[Curve]


LIMBS = tuple(LIMB_LEADS)
OF_RECORD = {
    "rate": Measure("Heart rate", "bpm", (60, 100)),
    "irregularity": Measure("Change in RR from beat to beat", "%", (0, 8)),
    "p_likeness": Measure("Likeness of the P waves", "%", (80, 100)),
    "prematurity": Measure("Prematurity of the earliest normal QRS", "%", (0, 15)),
    "odd_beats": Measure("Beats with another QRS shape", "%", (0, 3)),
    "pause": Measure("Longest RR against the usual one", "%", (100, 125)),
    "pr": Measure("PR interval", "ms", (120, 200)),
    "qrs": Measure("QRS duration", "ms", (70, 110)),
    "qtc": Measure("QTc (Fridericia)", "ms", (350, 450)),
    "qrs_axis": Measure("QRS axis", "°", (-30, 90), LIMBS),
    "t_axis": Measure("T axis", "°", (0, 80), LIMBS),
    "limb_voltage": Measure("Largest QRS in the limb leads", "mV", (0.5, 2), LIMBS),
    "r_tallest": Measure("Tallest R wave in the left leads", "mV", (0.7, 2.6), LEFT_LEADS),
    "q_deepest": Measure("Deepest Q wave in the left leads", "mV", (0, 0.08), LEFT_LEADS),
    "st_lowest": Measure("Lowest ST level in the left leads", "mV", (-0.05, 0.1), LEFT_LEADS),
    "st_highest": Measure("Highest ST level in the left leads", "mV", (-0.05, 0.15), LEFT_LEADS),
    "t_size": Measure("Mean size of the T waves in the left leads", "mV", (0.15, 0.5), LEFT_LEADS),
    "t_lowest": Measure("Lowest T wave in the left leads", "mV", (0.1, 0.4), LEFT_LEADS),
    "t_inversion": Measure("Deepest T inversion in the left leads", "mV", (0, 0.05), LEFT_LEADS),
    "j_highest": Measure("Highest J point in V1 or V2", "mV", (-0.05, 0.2), RIGHT_LEADS),
    "st_fall": Measure("Fall of a raised ST segment in V1 or V2", "mV", (-0.2, 0.03), RIGHT_LEADS),
}
# For each of those, its typical value and its curves.
CURVES: dict[str, tuple[float, list[tuple[float, float, float]]]] = {
    "rate": (72, [(50, 2.5, 1), (60, 1.5, 0.7), (75, 15, 0.4), (100, 2.5, 1.5), (130, 10, 0.4)]),
    "irregularity": (2, [(10, 2.5, 1)]),
    "p_likeness": (95, [(60, 12, 1.5)]),
    "prematurity": (2, [(20, 6, 2.5)]),
    "odd_beats": (0, [(5, 2, 1)]),
    "pause": (103, [(115, 5, 0.5), (150, 10, 0.5)]),
    "pr": (160, [(110, 10, 0.5), (200, 15, 1.5), (220, 12, 1.5)]),
    "qrs": (90, [(120, 12, 2)]),
    "qtc": (400, [(400, 30, 1), (470, 20, 0.5)]),
    "qrs_axis": (45, [(-30, 6, 1), (0, 8, 0.8), (100, 8, 1.5)]),
    "t_axis": (45, [(-15, 15, 0.3), (90, 15, 0.3)]),
    "limb_voltage": (1, [(0.5, 0.05, 1.5)]),
    "r_tallest": (1.4, [(2.6, 0.25, 1.5)]),
    "q_deepest": (0, [(0.08, 0.02, 1)]),
    "st_lowest": (0, [(-0.06, 0.015, 1)]),
    "st_highest": (0.05, [(0.18, 0.03, 1)]),
    "t_size": (0.2, [(0.13, 0.05, 1.2)]),
    "t_lowest": (0.15, [(0.1, 0.08, 2)]),
    "t_inversion": (0, [(0.12, 0.03, 1)]),
    "j_highest": (0.05, [(0.2, 0.04, 1)]),
    "st_fall": (-0.03, [(0.06, 0.015, 2.5)]),
}
# Each measure of a lead: its title, and the width and height of one curve about its typical value.
OF_LEAD = {
    "p": ("P wave", 0.04, 0.3),
    "onset": ("First 30 ms of the QRS", 0.1, 0.25),
    "r": ("R wave", 0.4, 0.3),
    "s": ("Depth of the Q or S wave", 0.4, 0.3),
    "late": ("Late QRS", 0.12, 0.4),
    "j": ("J point", 0.05, 0.25),
    "st": ("Rise of the ST segment", 0.06, 0.25),
    "t": ("T wave", 0.15, 0.25),
}
# In millivolts, in the order of `OF_LEAD`. The middle of each range is taken as typical.
USUAL = {
    "I": [(0, 0.15), (-0.1, 0.4), (0.2, 1.3), (0, 0.3), (-0.1, 0.1), (-0.1, 0.1), (-0.05, 0.1), (0.05, 0.4)],
    "II": [(0, 0.2), (-0.1, 0.5), (0.2, 1.5), (0, 0.3), (-0.1, 0.1), (-0.1, 0.1), (-0.05, 0.1), (0.05, 0.4)],
    "aVF": [(0, 0.15), (-0.1, 0.3), (0, 1.1), (0, 0.4), (-0.1, 0.1), (-0.1, 0.1), (-0.05, 0.1), (0, 0.3)],
    "V1": [
        (-0.1, 0.1),
        (-0.2, 0.3),
        (0, 0.5),
        (0.2, 1.5),
        (-0.2, 0.1),
        (-0.1, 0.1),
        (-0.05, 0.1),
        (-0.2, 0.3),
    ],
    "V2": [(-0.05, 0.1), (-0.1, 0.7), (0.1, 1.1), (0.3, 2.2), (-0.3, 0.1), (-0.1, 0.2), (0, 0.2), (0, 0.9)],
    "V3": [(0, 0.1), (0, 0.8), (0.1, 1.7), (0.1, 1.7), (-0.3, 0.1), (-0.1, 0.15), (0, 0.2), (0.1, 0.9)],
    "V4": [(0, 0.1), (0, 0.9), (0.4, 2.4), (0, 1.1), (-0.3, 0.1), (-0.1, 0.1), (0, 0.15), (0.1, 0.8)],
    "V5": [(0, 0.1), (-0.1, 0.8), (0.5, 2.3), (0, 0.7), (-0.2, 0.1), (-0.1, 0.1), (0, 0.1), (0.1, 0.6)],
    "V6": [(0, 0.1), (-0.1, 0.6), (0.4, 1.9), (0, 0.4), (-0.1, 0.1), (-0.1, 0.1), (-0.05, 0.1), (0.05, 0.5)],
}
# The classic signs in single leads: of a sinus rhythm, and of the two bundle branch blocks.
SIGNS = {
    ("p", "II"): Curve(0.1, 0.04, 0.8),
    ("r", "V1"): Curve(0.5, 0.2, 2),
    ("late", "V1"): Curve(0, 0.12, 2.5),
    ("late", "I"): Curve(0, 0.12, 0.8),
}


def scales_for(leads: Sequence[str]) -> Iterator[Scale]:
    """Those that these leads can show, with equal keys together."""
    for key, measure in OF_RECORD.items():
        typical, curves = CURVES[key]
        own = tuple(lead for lead in measure.leads if lead in leads)
        if not measure.leads or len(own) >= (2 if key.endswith("axis") else 1):
            yield Scale(key, 0, measure._replace(leads=own), typical, [Curve(*curve) for curve in curves])
    for place, (key, (title, width, height)) in enumerate(OF_LEAD.items()):
        for column, lead in enumerate(leads):
            # These follow from I and II, and would add noise but no knowledge.
            if lead in ("III", "aVR", "aVL") and {"I", "II"} <= {*leads}:
                continue
            usual = USUAL[lead][place] if lead in USUAL else None
            typical = sum(usual) / 2 if usual else 0
            curve = SIGNS.get((key, lead), Curve(typical, width, height))
            yield Scale(key, column, Measure(f"{title} in {lead}", "mV", usual, (lead,)), typical, [curve])
