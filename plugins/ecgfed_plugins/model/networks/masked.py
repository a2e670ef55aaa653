"""Statistics along axis 1 of (batch, beats) tensors, over the places where a mask is 1."""

import torch
from torch import Tensor
from torch.nn import functional


def mean(values: Tensor, weights: Tensor) -> Tensor:
    """The axis is kept. With no weight it is zero."""
    return (values * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-4)


def median(values: Tensor, mask: Tensor) -> Tensor:
    """The axis is kept. With no values it is zero."""
    count = mask.sum(1, keepdim=True)
    ordered = torch.where(mask > 0, values, -1e9).topk(values.shape[1]).values
    middle = (torch.cat([(count - 1).clamp(min=0), count], 1) / 2).long()
    return ordered.gather(1, middle).mean(1, keepdim=True) * (count > 0)


def shifted(values: Tensor, by: int) -> Tensor:
    """What stood `by` places earlier, or later if it is negative; zero past the ends."""
    return functional.pad(values, (by, 0))[:, :-by] if by > 0 else functional.pad(values, (0, -by))[:, -by:]
