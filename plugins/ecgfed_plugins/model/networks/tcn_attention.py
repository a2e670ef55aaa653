"""Self-attention reduced to what a mean over steps needs: the attention that each step receives."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ecgfed_plugins.model.networks.tcn_cpu import takes_fast_path

_EXAMPLES_IN_CACHE = 4


def received_attention(queries: Tensor, keys: Tensor) -> Tensor:
    """Scaled dot-product attention averaged over queries: (steps, batch, width) twice to (batch, steps)."""
    queries = queries / math.sqrt(queries.shape[-1])
    if not takes_fast_path(queries):
        return (queries.transpose(0, 1) @ keys.permute(1, 2, 0)).softmax(-1).mean(1)
    totals: Tensor = _AttentionTotals.apply(queries, keys)
    return totals / totals.shape[1]


class _AttentionTotals(torch.autograd.Function):
    """Sums attention over queries, a few examples at a time to keep the (steps, steps) matrices in cache."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor) -> Tensor:
        queries, keys = queries.transpose(0, 1).contiguous(), keys.transpose(0, 1).contiguous()
        totals, saved = [], []
        for query, key in _chunks(queries, keys):
            weights = (query @ key.mT).softmax(-1)
            totals.append(weights.sum(1))
            if any(ctx.needs_input_grad):
                saved.append(weights)
        ctx.save_for_backward(queries, keys, *saved)
        return torch.cat(totals)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        queries, keys, *saved = ctx.saved_tensors
        d_queries, d_keys = [], []
        chunks = _chunks(queries, keys, gradient.contiguous().unsqueeze(1))
        for weights, (query, key, d_total) in zip(saved, chunks, strict=True):
            d_scores = (d_total - (d_total @ weights.mT).mT).mul_(weights)
            d_queries.append((d_scores @ key).transpose(0, 1))
            d_keys.append((d_scores.mT @ query).transpose(0, 1))
        return torch.cat(d_queries, 1), torch.cat(d_keys, 1)


def _chunks(*batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(batch.split(_EXAMPLES_IN_CACHE) for batch in batches), strict=True)
