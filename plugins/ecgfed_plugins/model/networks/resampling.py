"""A change of sampling rate inside a network."""

from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional

# Lobes of the sinc on each side.
LOBES = 6


class Resampling(nn.Module):
    """Lanczos interpolation along the last axis, as one matrix product for each second."""

    kernel: Tensor

    def __init__(self, samples: int, rate: float, target: int) -> None:
        super().__init__()
        self.second = round(rate)
        self.step = self.second / target
        self.samples = ceil(samples / self.step)
        stretch = max(1.0, self.step)
        margin = ceil(LOBES * stretch)
        self.padding = (margin, margin + -samples % self.second)
        offsets = torch.arange(-margin, self.second + margin)[:, None] - self.step * torch.arange(target)
        lobes = offsets / stretch
        kernel = lobes.sinc() * (lobes / LOBES).sinc() * (lobes.abs() < LOBES)
        self.register_buffer("kernel", kernel / kernel.sum(0), persistent=False)

    def forward(self, signal: Tensor) -> Tensor:
        if self.step == 1:
            return signal
        seconds = functional.pad(signal, self.padding).unfold(-1, len(self.kernel), self.second)
        return (seconds @ self.kernel).flatten(-2)[..., : self.samples]
