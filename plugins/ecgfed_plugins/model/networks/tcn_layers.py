"""The TCN's layers with weights. Each can turn a recorded pass into every example's own gradient.

Sequences are (steps, batch, channels).
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv1d_weight

from ecgfed_plugins.model.networks.spectral_convolution import spectral_convolution
from ecgfed_plugins.model.networks.tcn_cpu import dropout_mask, keep_probability, matmul, takes_fast_path


class Pass(NamedTuple):
    """What one layer read, and what it made of that before any activation."""

    layer: "CausalConvolution | Projection"
    inputs: Tensor
    outputs: Tensor


Tape = list[Pass]


class CausalConvolution(nn.Module):
    """A weight-normalised causal dilated convolution, then ReLU, then dropout."""

    def __init__(self, channels: int, filters: int, taps: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.reach = (taps - 1) * dilation
        self.keep_in_training = keep_probability(dropout)
        direction = nn.Conv1d(channels, filters, taps).weight.detach()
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
        d_outputs = _channels_first(d_outputs)
        d_weight = self._example_weight_gradients(self._padded(inputs), d_outputs)
        lengths = _lengths(self.direction)
        unit = (self.direction / lengths).to(d_weight.dtype)
        along = (d_weight * unit).sum((2, 3), keepdim=True)
        scale = (self.gain / self.keep / lengths).to(d_weight.dtype)
        d_direction = d_weight.addcmul_(along, unit, value=-1).mul_(scale)
        return [d_outputs.sum(2) / self.keep, along / self.keep, d_direction]

    def _convolve(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if takes_fast_path(inputs):
            return spectral_convolution(inputs, weight, bias, self.dilation)
        return F.conv1d(self._padded(inputs), weight, bias, dilation=self.dilation).permute(2, 0, 1)

    def _padded(self, inputs: Tensor) -> Tensor:
        return F.pad(_channels_first(inputs), (self.reach, 0))

    def _example_weight_gradients(self, padded: Tensor, d_outputs: Tensor) -> Tensor:
        batch, filters, steps = d_outputs.shape
        if not takes_fast_path(padded):
            # Side by side, the examples are the groups of one grouped convolution.
            grouped: Tensor = conv1d_weight(
                padded.flatten(0, 1).unsqueeze(0),
                (batch * filters, *self.direction.shape[1:]),
                d_outputs.flatten(0, 1).unsqueeze(0),
                dilation=self.dilation,
                groups=batch,
            )
            return grouped.view(batch, *self.direction.shape)
        d_weights = d_outputs.new_empty(batch, *self.direction.shape)
        seen_by_taps = padded.unfold(2, steps, self.dilation)
        for seen, d_output, d_weight in zip(seen_by_taps, d_outputs, d_weights, strict=True):
            matmul(d_output, seen.contiguous().view(-1, steps).T, out=d_weight.view(filters, -1))
        return d_weights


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
