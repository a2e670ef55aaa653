"""Measures of a strip's rhythm and of each beat in it. Fixed constants bring each to order one."""

import torch
from torch import Tensor

from ecgfed_plugins.model.networks.masked import mean, median, shifted
from ecgfed_plugins.model.networks.rhythm import TYPICAL_RR
from ecgfed_plugins.model.networks.strip_beats import RATE, Likeness, Peaks

STRIP_MEASURES, BEAT_MEASURES = 15, 21
# Heart rates at which a diagnosis changes, and how sharply, in beats a minute.
RATE_LIMITS = ((50, 5), (60, 4), (100, 6), (140, 15))


def rhythm_measures(peaks: Peaks, likeness: Likeness) -> tuple[Tensor, Tensor]:
    """(batch, STRIP_MEASURES) and (batch, slots, BEAT_MEASURES)."""
    timed = peaks.found * shifted(peaks.found, 1)
    seconds = (peaks.times - shifted(peaks.times, 1)) / RATE
    intervals = (seconds.clamp(0.15, 3.0) / TYPICAL_RR).log() * timed
    usual = median(intervals, timed)
    heart_rate = 60 / TYPICAL_RR / usual.exp()
    lateness = (intervals - usual) * timed
    change, paired = _change(intervals, timed, 1)
    # Bigeminy is regular two beats apart, and fibrillation is not.
    alternate_change, alternate = _change(intervals, timed, 2)
    p_match, qrs_match, t_match = likeness.correlation.unbind(2)
    usual_p_match = mean(p_match, likeness.weights)
    p_residual = likeness.residual[..., 0].log()
    usual_p_residual = median(p_residual, peaks.found)
    sizes = (likeness.energy / likeness.typical_energy).log().clamp(-3, 3)

    context = [3 * usual, _spread(median(change.abs(), paired)), _spread(median(lateness.abs(), timed))]
    context.append(4 * usual_p_match - 3)
    strip = [
        *context,
        *(((heart_rate - limit) / width).tanh() for limit, width in RATE_LIMITS),
        3 * mean(intervals, timed),
        _spread(mean(change.abs(), paired)),
        _spread(mean(lateness.abs(), timed)),
        _spread(median(alternate_change.abs(), alternate)),
        -(1.01 - median(p_match, peaks.found)).log() - 2,
        likeness.typical_energy[..., 0].log() + 2.5,
        (usual_p_residual + 3.5) / 1.5,
    ]
    timing = [lateness, shifted(lateness, -1), shifted(lateness, 1), change, shifted(change, -1)]
    form = [
        2 * (p_match - usual_p_match),
        3 * (1 - qrs_match).clamp(min=1e-4).sqrt(),
        1 - t_match,
        sizes[..., 0] / 2,
        sizes[..., 1],
        (p_residual - usual_p_residual) / 2,
    ]
    beats = [
        *(2 * (5 * measure).tanh() for measure in timing),
        *(2 * measure for measure in timing[:2]),
        *(measure * peaks.whole for measure in form),
        *(measure - 1 for measure in (peaks.heights, timed, shifted(timed, -1), peaks.whole)),
        *(measure.expand_as(timed) for measure in context),
    ]
    return torch.cat(strip, 1), torch.stack(beats, 2)


def usual_interval(strip_measures: Tensor) -> Tensor:
    """(batch, 1): the median seconds between beats."""
    return TYPICAL_RR * (strip_measures[:, :1] / 3).exp()


def _change(intervals: Tensor, timed: Tensor, apart: int) -> tuple[Tensor, Tensor]:
    """Each interval against an earlier one, and where both exist."""
    both = timed * shifted(timed, apart)
    return (intervals - shifted(intervals, apart)) * both, both


def _spread(irregularity: Tensor) -> Tensor:
    return ((irregularity + 0.01).log() + 3) / 1.2
