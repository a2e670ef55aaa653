"""A small CNN whose convolutions are matrix products over time-major patches."""

from math import ceil, prod

import torch
from torch import Tensor, nn
from torch.nn import functional

from ecgfed_core.contracts import FeatureMap, Shape
from ecgfed_plugins.model.networks.rhythm import log_ratios

KERNEL, STRIDE = 20, 5
# Each later convolution has this kernel and the same stride, so its patches are a view, not a copy.
MERGES = (3, 2)
RHYTHM_UNITS = 32
# Log ratios of intervals are a few tenths; this brings them near the scale of the other inputs.
RHYTHM_GAIN = 4.0


class CompactNetwork(nn.Module):
    def __init__(self, shape: Shape, width: int, hidden: int, record_context: bool) -> None:
        super().__init__()
        steps = ceil(shape.samples / STRIDE / prod(MERGES))
        margin = (steps * prod(MERGES) - 1) * STRIDE + KERNEL - shape.samples
        self.padding = (margin // 2, margin - margin // 2)
        wide = width * 3 // 2
        self.stem = nn.Linear(len(shape.leads) * (2 if record_context else 1) * KERNEL, width)
        self.merges = nn.ModuleList([nn.Linear(MERGES[0] * width, wide), nn.Linear(MERGES[1] * wide, wide)])
        self.rhythm = nn.Linear(9 if record_context else 3, RHYTHM_UNITS)
        self.mix = nn.Linear(steps * wide + RHYTHM_UNITS, hidden)
        self.classifier = nn.Linear(hidden, len(shape.classes))
        for layer in (self.stem, *self.merges, self.rhythm, self.mix):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")

    def forward(
        self, signal: Tensor, rr: Tensor, rr_means: Tensor | None = None, template: Tensor | None = None
    ) -> Tensor:
        return self._classify(self._encode(signal, template), rr, rr_means)

    def feature_map(
        self, signal: Tensor, rr: Tensor, rr_means: Tensor | None = None, template: Tensor | None = None
    ) -> FeatureMap:
        features, stride = self._encode(signal, template), STRIDE * prod(MERGES)
        first = (stride - STRIDE + KERNEL - 1) / 2 - self.padding[0]
        centres = first + stride * torch.arange(features.shape[1])
        return FeatureMap(self._classify(features, rr, rr_means), features, centres)

    def _encode(self, signal: Tensor, template: Tensor | None) -> Tensor:
        if template is not None:
            signal = torch.cat([signal, signal - template], 1)
        patches = functional.pad(signal, self.padding).unfold(2, KERNEL, STRIDE).transpose(1, 2).flatten(2)
        features: Tensor = self.stem(patches).relu()
        for merge, layer in zip(MERGES, self.merges, strict=True):
            features = layer(features.unflatten(1, (-1, merge)).flatten(2)).relu()
        return features

    def _classify(self, features: Tensor, rr: Tensor, rr_means: Tensor | None) -> Tensor:
        rhythm = self.rhythm(RHYTHM_GAIN * log_ratios(rr, rr_means)).relu()
        logits: Tensor = self.classifier(self.mix(torch.cat([features.flatten(1), rhythm], 1)).relu())
        return logits
