"""Where the waves of the average beat start and end.

Times are in samples of the beat's window, and may lie between samples.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ecgfed_plugins.model.networks.measure_rhythm import ramp
from ecgfed_plugins.model.networks.strip_beats import BEFORE, RATE, WINDOW

# The QRS lasts while all leads together change faster than this share of their fastest.
QRS_SLOPE = 0.08
# It reaches no further from its middle than this.
QRS_REACH = 13
# The standard deviation of the bump that is matched to the P wave.
P_WIDTH = 2.5


class Waves(NamedTuple):
    """Each is (batch, 1)."""

    p_top: Tensor
    qrs_start: Tensor
    qrs_end: Tensor
    t_top: Tensor
    t_end: Tensor


def between(start: Tensor, end: Tensor) -> Tensor:
    """(batch, WINDOW): how much of each sample lies between the two times."""
    clock = torch.arange(WINDOW).to(start)
    return (torch.minimum(clock + 0.5, end) - torch.maximum(clock - 0.5, start)).relu()


def level(beat: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """(batch, leads): the mean between the two times."""
    shares = between(start, end)
    return (beat * shares[:, None]).sum(2) / shares.sum(1, keepdim=True).clamp(min=1e-3)


def size(leads: Tensor) -> Tensor:
    """Of all leads together, whatever the heart's axis."""
    return leads.square().sum(1).clamp(min=1e-10).sqrt()


class Delineation(nn.Module):
    clock: Tensor
    bumps: Tensor

    def __init__(self) -> None:
        super().__init__()
        clock = torch.arange(WINDOW, dtype=torch.float32)
        apart = ((clock[:, None] - clock) / P_WIDTH).square()
        self.register_buffer("clock", clock, persistent=False)
        # Ricker wavelets, which are blind to a level and to a slope.
        self.register_buffer("bumps", (1 - apart) * (-apart / 2).exp() / P_WIDTH, persistent=False)

    def forward(self, beat: Tensor, interval: Tensor) -> Waves:
        """`interval` is (batch, 1), the usual seconds between beats."""
        about_qrs = beat[..., BEFORE - QRS_REACH : BEFORE + QRS_REACH + 1]
        # A tall lead must not hide the slow end of the QRS in a small one.
        heights = about_qrs.amax(2, keepdim=True) - about_qrs.amin(2, keepdim=True) + 0.3
        slopes = size((about_qrs[..., 1:] - about_qrs[..., :-1]) / heights)
        steep = ramp(slopes / slopes.amax(1, keepdim=True) / QRS_SLOPE, 0.6, 1.4)
        qrs_start = BEFORE - _run(steep[:, :QRS_REACH].flip(1))
        qrs_end = BEFORE + _run(steep[:, QRS_REACH:])
        t_top, t_end = self._t_wave(beat, qrs_start, qrs_end, interval)
        return Waves(self._p_top(beat, t_end - RATE * interval, qrs_start), qrs_start, qrs_end, t_top, t_end)

    def _t_wave(self, beat: Tensor, start: Tensor, end: Tensor, interval: Tensor) -> tuple[Tensor, Tensor]:
        latest = (start + torch.minimum(58 * interval.sqrt(), 80 * interval)).clamp(max=WINDOW - 1)
        latest = torch.maximum(latest, end + 8)
        height = size(beat - level(beat, latest - 2, latest)[..., None])
        top = self._highest(height * between(end + 5, latest))
        # T ends at the corner of the trapezium of greatest area under its fall (Vazquez-Seisdedos, 2011).
        area = (level(height[:, None], top - 0.5, top + 0.5) - height).relu() * (
            2 * latest - top - self.clock
        )
        return top, self._highest(area * between(top, latest), 32)

    def _p_top(self, beat: Tensor, last_t_end: Tensor, qrs_start: Tensor) -> Tensor:
        first = torch.minimum(last_t_end.clamp(min=0), qrs_start - 14)
        # Without its slopes outside this stretch, the beat holds neither QRS nor the T wave before.
        slopes = functional.pad(beat[..., 1:] - beat[..., :-1], (1, 0))
        alone = (slopes * between(first + 0.5, qrs_start - 0.5)[:, None]).cumsum(2)
        return self._highest(size(alone @ self.bumps) * between(first + 2, qrs_start - 3))

    def _highest(self, heights: Tensor, sharpness: int = 8) -> Tensor:
        shares = (heights / heights.amax(1, keepdim=True).clamp(min=1e-6)) ** sharpness
        return (shares * self.clock).sum(1, keepdim=True) / shares.sum(1, keepdim=True).clamp(min=1e-6)


def _run(steep: Tensor) -> Tensor:
    """For how many samples the slopes stay steep. One flat sample, as at a wave's top, does not end that."""
    bridged = torch.maximum(steep, functional.pad(steep[:, 1:], (0, 1)))
    unbroken = (bridged + 1e-6).log().cumsum(1).exp()
    return unbroken.sum(1, keepdim=True)
