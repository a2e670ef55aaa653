"""The attention TCN in ordinary PyTorch layers: the reference for correctness and the peer for speed.

Its parameters come in the same order as `AttentionTCN`'s.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm


def in_plain_layout(parameter: Tensor) -> Tensor:
    """One of `AttentionTCN`'s parameters, or its gradient, with a convolution's taps moved last."""
    return parameter.mT if parameter.ndim == 3 else parameter


def _convolution(channels: int, filters: int, kernel: int, dilation: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.ConstantPad1d(((kernel - 1) * dilation, 0), 0.0),
        weight_norm(nn.Conv1d(channels, filters, kernel, dilation=dilation)),
        nn.ReLU(),
        nn.Dropout(dropout),
    )


class PlainBlock(nn.Module):
    def __init__(self, channels: int, filters: int, kernel: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.first = _convolution(channels, filters, kernel, dilation, dropout)
        self.second = _convolution(filters, filters, kernel, dilation, dropout)
        self.skip = nn.Conv1d(channels, filters, 1) if channels != filters else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        return F.relu(self.second(self.first(inputs)) + self.skip(inputs))


class PlainTCN(nn.Module):
    def __init__(
        self,
        leads: int,
        classes: int,
        *,
        filters: int = 64,
        kernel: int = 30,
        dilations: Sequence[int] = (1, 2, 4, 8),
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(
                PlainBlock(filters if index else leads, filters, kernel, dilation, dropout)
                for index, dilation in enumerate(dilations)
            )
        )
        self.query = nn.Linear(filters, filters)
        self.key = nn.Linear(filters, filters, bias=False)
        self.value = nn.Linear(filters, filters)
        self.classifier = nn.Linear(filters, classes)

    def forward(self, signal: Tensor) -> Tensor:
        # The axis of one head lets PyTorch choose its fused attention kernel.
        features = self.blocks(signal).mT.unsqueeze(1)
        attended = F.scaled_dot_product_attention(
            self.query(features), self.key(features), self.value(features)
        )
        logits: Tensor = self.classifier(attended.mean((1, 2)))
        return logits

    def attention(self, signal: Tensor) -> Tensor:
        features = self.blocks(signal).mT
        scores: Tensor = self.query(features) @ self.key(features).mT / features.shape[-1] ** 0.5
        return scores.softmax(-1).mean(1)

    @torch.no_grad()
    def copy_weights(self, source: nn.Module) -> None:
        for own, other in zip(self.parameters(), source.parameters(), strict=True):
            own.copy_(in_plain_layout(other).view_as(own))
