"""A strip's beats, found and compared by tensor operations alone, so that they export with the network.

Nothing here is learned, and no record's result depends on another's. Lengths are in samples at `RATE`.
"""

from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ecgfed_plugins.model.networks.masked import mean, median, shifted

RATE = 100
# A beat's window holds a long PR interval and a long QT.
BEFORE, WINDOW = 40, 96
REFRACTORY, SMOOTHING = 20, 15
# In a faster rhythm the strip's last beats go unread.
MOST_PER_SECOND = 3
# Even a slow strip has more beats than this, so the peak of that rank is a QRS and not an artefact.
FEWEST_PER_SECOND = 0.3
# A QRS rises this share of that peak's height above the floor, which is a share of the envelope's mean.
THRESHOLD, FLOOR = 0.33, 0.6
# The start and end of P, QRS and T about the peak, and how many polynomial terms are mere baseline.
WAVES = ((-28, -6, 2), (-7, 9, 1), (10, 36, 2))
TERMS = 6
# How much each wave counts in making a beat an outlier.
WAVE_WEIGHTS = (1.0, 0.3, 1.0)
# In square millivolts: less than this is no wave.
QUIET = 1e-4


class Peaks(NamedTuple):
    """Each is (batch, slots), with the beats first and in order."""

    places: Tensor
    times: Tensor  # Between samples, and so differentiable.
    found: Tensor  # 1 where the slot holds a beat.
    whole: Tensor  # 1 where its waves are inside the recorded signal too.
    heights: Tensor  # As a share of a tall QRS.


class Likeness(NamedTuple):
    """Beats against the typical one; all but `weights` are (batch, slots, waves)."""

    weights: Tensor  # Low for ectopic and noisy beats.
    correlation: Tensor
    energy: Tensor
    typical_energy: Tensor
    residual: Tensor


class BeatFinder(nn.Module):
    smoothing: Tensor

    def __init__(self, samples: int) -> None:
        super().__init__()
        self.slots = max(3, ceil(MOST_PER_SECOND * samples / RATE))
        self.ranks = 1 + ceil(FEWEST_PER_SECOND * samples / RATE)
        self.register_buffer("smoothing", torch.hann_window(SMOOTHING, False)[None, None], persistent=False)

    def forward(self, signal: Tensor) -> Peaks:
        samples = signal.shape[2]
        recorded = (signal.detach().abs().amax(1) > 0).to(signal.dtype)
        length = recorded.sum(1, keepdim=True).clamp(min=1)
        envelope = self._envelope(signal, length)
        highest = functional.max_pool1d(envelope.detach()[:, None], 2 * REFRACTORY + 1, 1, REFRACTORY)[:, 0]
        tops = (envelope >= highest) & (envelope > shifted(envelope, 1)) & (recorded > 0)
        rank = ((length + 0.5) * FEWEST_PER_SECOND / RATE).long()
        tall = (envelope * tops).topk(self.ranks).values.gather(1, rank)
        floor = FLOOR * envelope.sum(1, keepdim=True) / length
        tops = tops & (envelope - floor > THRESHOLD * (tall - floor))
        earliness, places = (tops * torch.arange(samples, 0, -1).to(signal)).topk(self.slots)
        found, places = (earliness > 0).to(signal.dtype), places * (earliness > 0)
        left, top, right = (envelope.gather(1, (places + by).clamp(0, samples - 1)) for by in (-1, 0, 1))
        vertex = ((right - left) / (2 * top - left - right).clamp(min=1e-3) / 2).clamp(-0.5, 0.5)
        ends = functional.pad(recorded, (0, WAVES[-1][1])).gather(1, places + WAVES[-1][1])
        whole = found * (places >= -WAVES[0][0]) * ends
        return Peaks(places, places + vertex, found, whole, (top / (tall + 1e-6)).clamp(max=3))

    def _envelope(self, signal: Tensor, length: Tensor) -> Tensor:
        slopes = (signal[..., 2:] - signal[..., :-2]).abs()
        level = slopes.sum(2) / length
        # A noisy lead is turned down, and a faint one is not turned up without limit.
        weights = 1 / (level + level.mean(1, keepdim=True) / 2 + 1e-6)
        return functional.conv1d(weights[:, None] @ slopes, self.smoothing, padding=SMOOTHING // 2 + 1)[:, 0]


def cut_windows(signal: Tensor, places: Tensor) -> Tensor:
    """(batch, leads, slots, WINDOW), with each place at `BEFORE`."""
    index = (places[..., None] + torch.arange(WINDOW, device=places.device)).flatten(1)
    cut = functional.pad(signal, (BEFORE, WINDOW)).gather(2, index[:, None].expand(-1, signal.shape[1], -1))
    windows: Tensor = cut.unflatten(2, (places.shape[1], WINDOW))
    return windows


def average_beat(windows: Tensor, weights: Tensor) -> Tensor:
    shares = weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
    return (shares[:, None, None] @ windows)[:, :, 0]


class BeatComparison(nn.Module):
    """Compares waves by a few polynomial terms of each lead, which leaves out baseline and most noise."""

    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        basis = torch.zeros(WINDOW, len(WAVES), TERMS)
        for wave, (start, end, baseline) in enumerate(WAVES):
            time = torch.linspace(-1, 1, end - start, dtype=torch.float64)
            orthonormal = torch.linalg.qr(torch.vander(time, baseline + TERMS, increasing=True)).Q
            basis[BEFORE + start : BEFORE + end, wave] = orthonormal[:, baseline:]
        self.register_buffer("basis", basis.flatten(1), persistent=False)

    def forward(self, windows: Tensor, peaks: Peaks) -> Likeness:
        terms = (windows @ self.basis).unflatten(3, (len(WAVES), TERMS)).permute(0, 2, 3, 1, 4).flatten(3)
        # Beats that the strip's ends cut short count only where there are no others.
        weights = peaks.whole + 0.01 * peaks.found
        distances = (terms - mean(terms, weights[..., None, None])).square().sum(3)
        distance = (distances * distances.new_tensor(WAVE_WEIGHTS)).sum(2)
        weights = weights / (1 + (distance / (median(distance, peaks.found) + QUIET) / 2).square())
        typical = mean(terms, weights[..., None, None])
        energy, typical_energy = terms.square().sum(3) + QUIET, typical.square().sum(3) + QUIET
        product = (terms * typical).sum(3)
        residual = (energy + typical_energy - 2 * product).clamp(min=QUIET)
        return Likeness(weights, product / (energy * typical_energy).sqrt(), energy, typical_energy, residual)
