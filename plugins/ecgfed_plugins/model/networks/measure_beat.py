"""Readings of the average beat: its intervals, its axes, and its waves in each lead."""

from collections.abc import Sequence
from math import cos, radians, sin, sqrt

import torch
from torch import Tensor, nn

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
# The leads in which a healthy adult's T wave is upright.
UPRIGHT_T = ("I", "II", "V3", "V4", "V5", "V6")


class BeatReader(nn.Module):
    directions: Tensor
    upright: Tensor

    def __init__(self, leads: Sequence[str]) -> None:
        super().__init__()
        self.delineation = Delineation()
        limbs = (LIMB_LEADS.get(lead, (0, 0.0)) for lead in leads)
        directions = [[gain * cos(radians(angle)), gain * sin(radians(angle))] for angle, gain in limbs]
        self.register_buffer("directions", torch.tensor(directions), persistent=False)
        self.register_buffer("upright", torch.tensor([float(lead in UPRIGHT_T) for lead in leads]), False)

    def forward(self, beat: Tensor, present: Tensor, rhythm: dict[str, Reading]) -> dict[str, Reading]:
        """`present` is (batch, leads), and 1 for a lead that was recorded and has a beat."""
        interval, timed = 60 / rhythm["rate"].value, rhythm["rate"].weight
        p_top, start, end, t_top, t_end = self.delineation(beat, interval)
        any_lead = present.amax(1, keepdim=True)
        has_p = ramp(rhythm["p_likeness"].value, 50, 75) * rhythm["p_likeness"].weight

        beat = beat - level(beat, start - 2, start)[..., None]
        qrs = beat * between(start, end)[:, None]
        tallest, deepest = qrs.amax(2), -qrs.amin(2)
        p_wave = level(beat, p_top - 2, p_top + 2) - level(beat, p_top - 7, p_top - 5) / 2
        # Against its own end, as filtering tilts the baseline.
        late = beat - level(beat, t_end, t_end + 3)[..., None]
        t_wave = level(late, t_top - 1.5, t_top + 1.5)
        upright = present * self.upright
        has_upright = upright.amax(1, keepdim=True)
        t_share = t_wave / (tallest + deepest + 0.2)
        return {
            "pr": Reading(MS * (start - p_top + P_RISE), has_p),
            "qrs": Reading(MS * (end - start), any_lead),
            "qtc": Reading(MS * (t_end - start) / interval ** (1 / 3), timed),
            "qrs_axis": self._axis(tallest - deepest, present),
            "t_axis": self._axis(t_wave, present),
            "lowest_t": Reading((t_wave + 9 * (1 - upright)).amin(1, keepdim=True), has_upright),
            "t_share": Reading(
                100 * (t_share * upright).sum(1, keepdim=True) / upright.sum(1, keepdim=True).clamp(min=1),
                has_upright,
            ),
            "p": Reading(p_wave, present * has_p),
            "onset": Reading(level(beat, start + 1, start + 3), present),
            "r": Reading(tallest, present),
            "s": Reading(deepest, present),
            "late": Reading(level(beat, start + 7, start + 11), present),
            "st": Reading(level(beat, end + 1, end + 3), present),
            "st_slope": Reading(level(beat, end + 7, end + 9) - level(beat, end - 1, end + 1), present),
            "t": Reading(t_wave, present),
        }

    def _axis(self, sizes: Tensor, present: Tensor) -> Reading:
        """The direction that fits the limb leads best, by least squares. It takes two of them."""
        left, down = self.directions.unbind(1)
        terms = [left * left, left * down, down * down, left * sizes, down * sizes]
        ll, ld, dd, by_left, by_down = ((term * present).sum(1, keepdim=True) for term in terms)
        x, y = dd * by_left - ld * by_down, ll * by_down - ld * by_left
        known = (ll * dd - ld * ld > 0.01) & (x.square() + y.square() > 1e-8)
        angle = torch.atan2(torch.where(known, y, 1.0), torch.where(known, x, 1.0))
        return Reading(angle * (180 / torch.pi), known.to(sizes.dtype))
