"""The ImageNet ResNets' layout with 1-D kernels, as ECG benchmarks use it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ecgfed_plugins.model.networks.fields import scaled_fields
from ecgfed_plugins.model.networks.resnet import Block, Convolution, GroupNorm, ResNet

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}
TAPS, STRIDE = 7, 2


class ResNet1d(ResNet):
    def __init__(self, leads: int, outputs: int, depth: int, group_norm: bool, fields: Sequence[str]) -> None:
        super().__init__(leads, outputs, group_norm, BLOCKS[depth], (TAPS, STRIDE))
        self.fields = tuple(fields)
        self.fc = nn.Linear(self.fc.in_features + len(fields), outputs)
        for layer in self.modules():
            if isinstance(layer, Convolution):
                nn.init.normal_(layer.linear.weight, std=(2 / layer.linear.out_features / layer.taps) ** 0.5)
            elif isinstance(layer, Block):
                # Each block starts as the identity, which steadies the first rounds (Goyal et al., 2017).
                last = layer.bn2
                nn.init.zeros_(last.scale.weight if isinstance(last, GroupNorm) else last.weight)

    def classify(self, pooled: Tensor, *fields: Tensor) -> Tensor:
        return super().classify(torch.cat([pooled, *scaled_fields(self.fields, fields)], 1))
