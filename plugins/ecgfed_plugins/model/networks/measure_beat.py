"""Readings of the average beat: its intervals, its axes, and its waves in each lead."""

from collections.abc import Sequence
from math import cos, radians, sin, sqrt

import torch
from torch import Tensor, nn

from ecgfed_plugins.model.networks.masked import mean
from ecgfed_plugins.model.networks.measure_rhythm import Reading, ramp
from ecgfed_plugins.model.networks.measure_waves import Delineation, between, level
from ecgfed_plugins.model.networks.strip_beats import RATE

MS = 1000 / RATE
# In samples: how long before its top a P wave starts.
P_RISE = 5.5
# Where each limb lead points in degrees, and its gain.
AUGMENTED = sqrt(3) / 2
LIMB_LEADS = {
    "I": (0, 1.0),
    "II": (60, 1.0),
    "III": (120, 1.0),
    "aVR": (-150, AUGMENTED),
    "aVL": (-30, AUGMENTED),
    "aVF": (90, AUGMENTED),
}
# Those that face the left ventricle, where a healthy T wave is upright, and those that face the right one.
LEFT_LEADS, RIGHT_LEADS = ("I", "II", "V4", "V5", "V6"), ("V1", "V2")


class BeatReader(nn.Module):
    directions: Tensor
    groups: Tensor

    def __init__(self, leads: Sequence[str]) -> None:
        super().__init__()
        self.delineation = Delineation()
        limbs = (LIMB_LEADS.get(lead, (0, 0.0)) for lead in leads)
        directions = [[gain * cos(radians(angle)), gain * sin(radians(angle))] for angle, gain in limbs]
        groups = [[float(lead in own) for lead in leads] for own in (LIMB_LEADS, LEFT_LEADS, RIGHT_LEADS)]
        self.register_buffer("directions", torch.tensor(directions), persistent=False)
        self.register_buffer("groups", torch.tensor(groups), persistent=False)

    def forward(self, beat: Tensor, present: Tensor, rhythm: dict[str, Reading]) -> dict[str, Reading]:
        """`present` is (batch, leads), and 1 for a lead that was recorded and has a beat."""
        interval, timed = 60 / rhythm["rate"].value, rhythm["rate"].weight
        p_top, start, end, t_top, t_end = self.delineation(beat, interval)
        has_p = ramp(rhythm["p_likeness"].value, 50, 75) * rhythm["p_likeness"].weight
        # After a wide QRS, changes of Q, ST and T follow from the block and are not read.
        narrow = ramp(MS * (end - start), 140, 115)
        limbs, left, right = (present * group for group in self.groups.unbind())

        beat = beat - level(beat, start - 2, start)[..., None]
        qrs = beat * between(start, end)[:, None]
        tallest, deepest = qrs.amax(2), -qrs.amin(2)
        # The PR segment sags, so P is read against the middle of it and what came before P.
        p_wave = level(beat, p_top - 2, p_top + 2) - level(beat, p_top - 7, p_top - 5) / 2
        onset, j_point = level(beat, start + 1, start + 3), level(beat, end, end + 1)
        st_level = level(beat, end + 5, end + 7)
        st_rise = level(beat, end + 9, end + 11) - level(beat, end + 1, end + 3)
        t_wave = level(beat, t_top - 1.5, t_top + 1.5)
        t_height = (beat * between(end + 5, t_end)[:, None]).amax(2)
        return {
            "pr": Reading(MS * (start - p_top + P_RISE), has_p),
            "qrs": Reading(MS * (end - start), _any(present)),
            "qtc": Reading(MS * (t_end - start) / interval ** (1 / 3), timed),
            "qrs_axis": self._axis(tallest - deepest, present),
            "t_axis": self._axis(t_wave, present),
            "limb_voltage": _highest(tallest + deepest, limbs),
            "r_tallest": _highest(tallest, left),
            "q_deepest": _highest((-onset).relu(), left, narrow),
            "st_lowest": _lowest(st_level, left, narrow),
            "st_highest": _highest(st_level, left, narrow),
            "t_size": Reading(mean(t_wave.abs(), left), _any(left) * narrow),
            "t_lowest": _lowest(t_height, left, narrow),
            "t_inversion": _highest((-t_wave).relu(), left, narrow),
            "j_highest": _highest(j_point, right),
            # A falling ST segment matters where it starts high.
            "st_fall": _highest(-st_rise, right, ramp(mean(j_point, right), 0.05, 0.15)),
            "p": Reading(p_wave, present * has_p),
            "onset": Reading(onset, present),
            "r": Reading(tallest, present),
            "s": Reading(deepest, present),
            "late": Reading(level(beat, start + 7, start + 11), present),
            "j": Reading(j_point, present),
            "st": Reading(st_rise, present),
            "t": Reading(t_wave, present),
        }

    def _axis(self, sizes: Tensor, present: Tensor) -> Reading:
        """The direction that fits the limb leads best, by least squares. It takes two of them."""
        left, down = self.directions.unbind(1)
        terms = [left * left, left * down, down * down, left * sizes, down * sizes]
        lefts, both, downs, by_left, by_down = ((term * present).sum(1, keepdim=True) for term in terms)
        x, y = downs * by_left - both * by_down, lefts * by_down - both * by_left
        known = (lefts * downs - both * both > 0.01) & (x.square() + y.square() > 1e-8)
        angle = torch.atan2(torch.where(known, y, 1.0), torch.where(known, x, 1.0))
        return Reading(angle * (180 / torch.pi), known.to(sizes.dtype))


def _any(leads: Tensor) -> Tensor:
    return leads.amax(1, keepdim=True)


def _highest(values: Tensor, leads: Tensor, weight: Tensor | float = 1.0) -> Reading:
    return Reading(torch.where(leads > 0, values, -1e3).amax(1, keepdim=True), _any(leads) * weight)


def _lowest(values: Tensor, leads: Tensor, weight: Tensor) -> Reading:
    return Reading(torch.where(leads > 0, values, 1e3).amin(1, keepdim=True), _any(leads) * weight)
