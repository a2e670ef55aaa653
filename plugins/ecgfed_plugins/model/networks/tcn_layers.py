"""The TCN's layers with weights. Each can turn a recorded pass into every example's own gradient.

Sequences are (steps, batch, channels).
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ecgfed_plugins.model.networks.spectral_convolution import spectral_convolution
from ecgfed_plugins.model.networks.tcn_cpu import dropout_mask, keep_probability, matmul, takes_fast_path

# With no more weights to a filter than this, the transforms cost more than they save.
_DIRECT_FAN_IN = 90


class Pass(NamedTuple):
    """What one layer read, and what it made of that before any activation."""

    layer: CausalConvolution | Projection
    inputs: Tensor
    outputs: Tensor


Tape = list[Pass]


class CausalConvolution(nn.Module):
    """A weight-normalised causal dilated convolution, then ReLU, then dropout.

    `direction` is (filters, taps, channels), not `Conv1d`'s order, so that channels are always innermost.
    """

    def __init__(self, channels: int, filters: int, taps: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.reach = (taps - 1) * dilation
        self.keep_in_training = keep_probability(dropout)
        direction = nn.Conv1d(channels, filters, taps).weight.detach().mT.contiguous()
        self.bias = nn.Parameter(torch.zeros(filters))
        self.gain = nn.Parameter(_lengths(direction))
        self.direction = nn.Parameter(direction)

    @property
    def keep(self) -> float:
        return self.keep_in_training if self.training else 1.0

    def forward(self, inputs: Tensor, tape: Tape | None = None) -> Tensor:
        # ReLU commutes with dropout's rescaling, which is far cheaper on the weights than on the outputs.
        weight = self.direction * (self.gain / self.keep / _lengths(self.direction))
        bias = self.bias / self.keep
        if tape is None:
            outputs = self._convolve(inputs, weight, bias)
        else:
            outputs = self._convolve(inputs, weight.detach(), bias.detach())
            tape.append(Pass(self, inputs, outputs))
        if self.keep < 1:
            # Autograd need not see or store the mask: ReLU passes no gradient back to a zero.
            outputs.detach().mul_(dropout_mask(outputs, self.keep))
        return outputs.relu()

    def example_gradients(self, inputs: Tensor, d_outputs: Tensor) -> list[Tensor]:
        """Each example's gradient for the bias, gain and direction."""
        lengths = _lengths(self.direction).flatten(1)
        unit = (self.direction.flatten(1) / lengths).to(d_outputs.dtype)
        scale = (self.gain.flatten(1) / self.keep / lengths).to(d_outputs.dtype)
        batch = inputs.shape[1]
        d_gain = d_outputs.new_empty(batch, *scale.shape)
        d_direction = d_outputs.new_empty(batch, *unit.shape)
        for examples, d_weight in self._example_weight_gradients(inputs, d_outputs):
            # The gain takes the part of the gradient along each filter, and the direction the rest.
            along = (d_weight * unit).sum(-1, keepdim=True)
            d_gain[examples] = along / self.keep
            torch.mul(d_weight, scale, out=d_direction[examples]).addcmul_(along * scale, unit, value=-1)
        d_bias = d_outputs.sum(0) / self.keep
        return [d_bias, d_gain.view(batch, *self.gain.shape), d_direction.view(batch, *self.direction.shape)]

    def _convolve(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if not takes_fast_path(inputs):
            padded = F.pad(inputs.permute(1, 2, 0), (self.reach, 0))
            return F.conv1d(padded, weight.transpose(1, 2), bias, dilation=self.dilation).permute(2, 0, 1)
        if weight[0].numel() <= _DIRECT_FAN_IN:
            return F.linear(self._windows(inputs).flatten(2).contiguous(), weight.flatten(1), bias)
        return spectral_convolution(inputs, weight, bias, self.dilation)

    def _windows(self, inputs: Tensor) -> Tensor:
        """A (steps, batch, taps, channels) view of what each step's taps see."""
        padded = F.pad(inputs, (0, 0, 0, 0, self.reach, 0))
        return padded.unfold(0, self.reach + 1, 1)[..., :: self.dilation].mT

    def _example_weight_gradients(
        self, inputs: Tensor, d_outputs: Tensor
    ) -> Iterator[tuple[int | slice, Tensor]]:
        """Examples and their (..., filters, fan-in) gradients: singly on a CPU, to stay in its cache."""
        windows = self._windows(inputs).transpose(0, 1)
        d_outputs = _channels_first(d_outputs)
        if not takes_fast_path(inputs):
            yield slice(None), d_outputs @ windows.flatten(2)
            return
        for example, (d_output, window) in enumerate(zip(d_outputs, windows, strict=True)):
            yield example, matmul(d_output, window.contiguous().flatten(1))


class Projection(nn.Linear):
    """A linear map of the channels at every step."""

    def forward(self, input: Tensor, tape: Tape | None = None) -> Tensor:
        outputs = super().forward(input)
        if tape is not None:
            tape.append(Pass(self, input, outputs))
        return outputs

    def example_gradients(self, inputs: Tensor, d_outputs: Tensor) -> list[Tensor]:
        """Each example's gradient for the weight and any bias."""
        d_weight = d_outputs.transpose(0, 1).contiguous().mT @ inputs.transpose(0, 1).to(d_outputs.dtype)
        return [d_weight] if self.bias is None else [d_weight, d_outputs.sum(0)]


def _channels_first(sequences: Tensor) -> Tensor:
    """(batch, channels, steps), by way of a matrix transpose, which PyTorch copies fastest."""
    return sequences.flatten(1).T.contiguous().view(*sequences.shape[1:], len(sequences))


def _lengths(direction: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True)
    return lengths
