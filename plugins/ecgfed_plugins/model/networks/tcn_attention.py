"""Self-attention reduced to what a mean over steps needs: the attention that each step receives."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ecgfed_plugins.model.networks.tcn_layers import takes_fast_path


def received_attention(queries: Tensor, keys: Tensor) -> Tensor:
    """Scaled dot-product attention averaged over queries: (batch, steps, width) twice to (batch, steps)."""
    queries = queries / math.sqrt(queries.shape[-1])
    if not takes_fast_path(queries):
        return (queries @ keys.mT).softmax(-1).mean(1)
    received: Tensor = _ReceivedAttention.apply(queries, keys)  # type: ignore[no-untyped-call]
    return received


class _ReceivedAttention(torch.autograd.Function):
    """Every query gets the same gradient from the mean, so it need not be spread to (steps, steps)."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor) -> Tensor:
        weights = (queries @ keys.mT).softmax(-1)
        ctx.save_for_backward(queries, keys, weights)
        return weights.mean(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        queries, keys, weights = ctx.saved_tensors
        gradient = (gradient / weights.shape[1]).unsqueeze(1)
        d_scores = (gradient - weights @ gradient.mT).mul_(weights)
        return d_scores @ keys, d_scores.mT @ queries
