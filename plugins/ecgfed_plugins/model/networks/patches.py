"""A convolution of (..., time, channels) tensors as an `nn.Linear` layer on patches.

Matrix products are the CPU's fastest bf16 kernels, and DP-SGD clips linear layers without forming each
example's gradient.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class PatchConvolution(nn.Module):
    """An odd number of taps, zero-padded. The weight is (filters, taps x channels)."""

    def __init__(self, channels: int, filters: int, taps: int, stride: int = 1, bias: bool = False) -> None:
        super().__init__()
        self.taps, self.stride = taps, stride
        self.linear = nn.Linear(taps * channels, filters, bias)

    def kernel(self) -> Tensor:
        """The weight, viewed as (filters, channels, taps)."""
        return self.linear.weight.view(self.linear.out_features, self.taps, -1).transpose(1, 2)

    def forward(self, inputs: Tensor) -> Tensor:
        steps, margin = inputs.shape[-2], self.taps // 2
        padded = functional.pad(inputs, (0, 0, margin, margin)) if margin else inputs
        patches = torch.cat([padded[..., tap : tap + steps : self.stride, :] for tap in range(self.taps)], -1)
        outputs: Tensor = self.linear(patches)
        return outputs
