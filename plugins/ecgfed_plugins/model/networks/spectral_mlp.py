"""A network for DP-SGD. Noise falls on every weight, so what can be fixed beforehand is not learnt.

The features are scaled by constants and by the beat itself, never by statistics of the data.
"""

import math

import torch
from torch import Tensor, nn

from ecgfed_core.contracts import Shape
from ecgfed_plugins.model.networks.rhythm import log_ratios

# An ECG's spectrum falls with frequency. Lifting it by this power makes the features about equally strong.
LIFT = 0.7
SHAPE_GAIN, SIZE_GAIN, RATIO_GAIN, WAVE_GAIN = 0.2, 1.25, 2.0, 0.25
# Sines of the log ratios let one layer draw sharp lines between early and on time.
RATIO_FREQUENCIES = (4.0, 8.0, 16.0)


class SpectralNetwork(nn.Module):
    cosines: Tensor

    def __init__(self, shape: Shape, coefficients: int, hidden: int) -> None:
        super().__init__()
        orders, times = torch.arange(1, coefficients + 1), torch.arange(shape.samples)[:, None] + 0.5
        cosines = math.sqrt(2 / shape.samples) * torch.cos(math.pi * orders * times / shape.samples)
        self.register_buffer("cosines", cosines * ((orders + 5) / 20) ** LIFT, persistent=False)
        features = len(shape.leads) * (coefficients + 1) + 3 * (1 + 2 * len(RATIO_FREQUENCIES))
        self.hidden, self.classifier = nn.Linear(features, hidden), nn.Linear(hidden, len(shape.classes))
        # Wide enough that the units start well apart and already bend.
        nn.init.normal_(self.hidden.weight, std=4 / math.sqrt(features))
        nn.init.normal_(self.hidden.bias)

    def forward(self, signal: Tensor, rr: Tensor) -> Tensor:
        spectrum = (signal @ self.cosines).float()
        size = (spectrum.square().mean(2, keepdim=True) + 1e-6).sqrt()
        ratios = log_ratios(rr)
        angles = torch.cat([frequency * ratios for frequency in RATIO_FREQUENCIES], 1)
        features = [SHAPE_GAIN * (spectrum / size).flatten(1), SIZE_GAIN * size.flatten(1).log()]
        features += [RATIO_GAIN * ratios, WAVE_GAIN * angles.sin(), WAVE_GAIN * angles.cos()]
        logits: Tensor = self.classifier(self.hidden(torch.cat(features, 1)).tanh())
        return logits
