"""Readings of a strip's rhythm, from the times of its beats and how alike they are."""

from typing import NamedTuple

import torch
from torch import Tensor

from ecgfed_plugins.model.networks.masked import mean, median, shifted
from ecgfed_plugins.model.networks.strip_beats import RATE, Likeness, Peaks


class Reading(NamedTuple):
    """Both are (batch, 1) or (batch, leads). `weight` falls from 1 to 0, where `value` means nothing."""

    value: Tensor
    weight: Tensor


def ramp(values: Tensor, zero: float, one: float) -> Tensor:
    return ((values - zero) / (one - zero)).clamp(0, 1)


def read_rhythm(peaks: Peaks, likeness: Likeness) -> dict[str, Reading]:
    timed = peaks.found * shifted(peaks.found, 1)
    paired = timed * shifted(timed, 1)
    intervals = ((peaks.times - shifted(peaks.times, 1)) / RATE).clamp(min=0.15)
    usual = torch.where(timed.amax(1, keepdim=True) > 0, median(intervals, timed), 1.0)
    two_beats, three_beats = timed.amax(1, keepdim=True), paired.amax(1, keepdim=True)

    p_match = likeness.correlation[..., 0]
    qrs_change = (likeness.residual[..., 1] / likeness.typical_energy[..., 1]).sqrt()
    odd = ramp(qrs_change, 0.8, 1.2)
    p_likeness = median(p_match, peaks.found)
    irregularity = median((intervals - shifted(intervals, 1)).abs(), paired) / usual
    before = torch.where(paired > 0, shifted(intervals, 1), usual)
    after = torch.where(shifted(timed, -1) > 0, shifted(intervals, -1), usual)
    # Breathing changes the intervals gradually, and a premature beat is early against its neighbours.
    early = (1 - 2 * intervals / (before + after)).relu() * timed
    # In fibrillation every beat may be early, and none is premature.
    ordered = torch.maximum(ramp(p_likeness, 0.5, 0.75), ramp(irregularity, 0.1, 0.05))
    return {
        "rate": Reading(60 / usual, two_beats),
        "irregularity": Reading(100 * irregularity, three_beats),
        "p_likeness": Reading(100 * p_likeness, three_beats),
        "prematurity": Reading(100 * (early * (1 - odd)).amax(1, keepdim=True), three_beats * ordered),
        "odd_beats": Reading(100 * mean(odd, peaks.whole), three_beats),
        "pause": Reading(100 * (intervals * timed).amax(1, keepdim=True) / usual, three_beats),
    }
