"""The TCN's layers with weights. Each can turn a recorded pass into every example's own gradient.

Sequences are (steps, batch, channels).
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv1d_weight

from ecgfed_plugins.model.networks.spectral_convolution import rectified_convolution, through_relu

FAST_DEVICES = ("cpu",)
_BYTE_VALUES = 256


class Pass(NamedTuple):
    """What one layer read and wrote."""

    layer: "CausalConvolution | Projection"
    inputs: Tensor
    outputs: Tensor


Tape = list[Pass]


def takes_fast_path(tensor: Tensor) -> bool:
    """Accelerators, exporters and empty batches are better served by PyTorch's standard operators."""
    exporting = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    return tensor.device.type in FAST_DEVICES and not exporting and tensor.numel() > 0


def dropout_mask(shape: tuple[int, ...], keep: float) -> Tensor:
    """Independent ones with probability `keep`, a multiple of 1/256, from one random byte each."""
    count = int(np.prod(shape))
    seed = int(torch.randint(2**63 - 1, ()))
    noise = np.random.SFC64(seed).random_raw(-(-count // 8)).view(np.uint8)[:count]
    return torch.from_numpy((noise < round(keep * _BYTE_VALUES)).view(np.uint8)).view(shape)


class CausalConvolution(nn.Module):
    """A weight-normalised causal dilated convolution, then ReLU, then dropout."""

    def __init__(self, channels: int, filters: int, taps: int, dilation: int, dropout: float) -> None:
        super().__init__()
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        self.dilation = dilation
        self.keep = max(round((1 - dropout) * _BYTE_VALUES), 1) / _BYTE_VALUES
        start = nn.Conv1d(channels, filters, taps)
        self.bias = nn.Parameter(torch.zeros(filters))
        self.gain = nn.Parameter(_lengths(start.weight.detach()))
        self.direction = start.weight

    def forward(self, inputs: Tensor, tape: Tape | None = None) -> Tensor:
        keep = self._keep_now()
        # ReLU commutes with dropout's rescaling, which is far cheaper on the weights than on the outputs.
        weight, bias = self.direction * (self.gain / keep / _lengths(self.direction)), self.bias / keep
        if tape is not None:
            weight, bias = weight.detach(), bias.detach()
        if takes_fast_path(inputs):
            kept = dropout_mask((*inputs.shape[:2], len(weight)), keep) if keep < 1 else None
            outputs = rectified_convolution(inputs, weight, bias, self.dilation, kept)
        else:
            outputs = (
                F.conv1d(self._padded(inputs), weight, bias, dilation=self.dilation).relu().permute(2, 0, 1)
            )
            if keep < 1:
                outputs = outputs * torch.empty_like(outputs).bernoulli_(keep)
        if tape is not None:
            tape.append(Pass(self, inputs, outputs))
        return outputs

    def example_gradients(self, record: Pass, gradient: Tensor) -> list[Tensor]:
        """Each example's gradient for the bias, gain and direction, given that of the outputs."""
        gradient = through_relu(gradient, record.outputs).permute(1, 2, 0) / self._keep_now()
        batch, filters, steps = gradient.shape
        padded = self._padded(record.inputs)
        d_weight = conv1d_weight(
            padded.flatten(0, 1).unsqueeze(0),
            (batch * filters, *self.direction.shape[1:]),
            gradient.reshape(1, -1, steps),
            dilation=self.dilation,
            groups=batch,
        ).view(batch, *self.direction.shape)
        lengths = _lengths(self.direction)
        unit = self.direction / lengths
        d_gain = (d_weight * unit).sum((2, 3), keepdim=True)
        return [gradient.sum(2), d_gain, (d_weight - d_gain * unit) * (self.gain / lengths)]

    def _keep_now(self) -> float:
        return self.keep if self.training else 1.0

    def _padded(self, inputs: Tensor) -> Tensor:
        return F.pad(inputs.permute(1, 2, 0), ((self.direction.shape[-1] - 1) * self.dilation, 0))


class Projection(nn.Linear):
    """A linear map of the channels at every step."""

    def forward(self, input: Tensor, tape: Tape | None = None) -> Tensor:
        outputs = super().forward(input)
        if tape is not None:
            tape.append(Pass(self, input, outputs))
        return outputs

    def example_gradients(self, record: Pass, gradient: Tensor) -> list[Tensor]:
        """Each example's gradient for the weight and any bias, given that of the outputs."""
        d_weight = gradient.permute(1, 2, 0) @ record.inputs.transpose(0, 1).to(gradient.dtype)
        return [d_weight] if self.bias is None else [d_weight, gradient.sum(0)]


def _lengths(direction: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True)
    return lengths
