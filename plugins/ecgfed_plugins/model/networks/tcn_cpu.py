"""When the TCN takes its CPU-tuned path, and the two primitives that path replaces."""

import math

import numpy as np
import torch
from torch import Tensor

FAST_DEVICES = ("cpu",)
_BYTE_VALUES = 256
_HAS_ONEDNN_PRODUCT = hasattr(torch.ops.mkldnn, "_linear_pointwise")


def takes_fast_path(tensor: Tensor) -> bool:
    """Accelerators, exporters and empty batches are better served by PyTorch's standard operators."""
    exporting = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    return tensor.device.type in FAST_DEVICES and not exporting and tensor.numel() > 0


def matmul(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`torch.mm` without autograd. It gives float32 to oneDNN, which on AMD is twice as fast as MKL."""
    if left.dtype != torch.float32 or not _HAS_ONEDNN_PRODUCT:
        return torch.mm(left, right, out=out)
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return product if out is None else out.copy_(product)


def keep_probability(dropout: float) -> float:
    """The probability nearest to `1 - dropout` that one random byte can decide."""
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
    return max(round((1 - dropout) * _BYTE_VALUES), 1) / _BYTE_VALUES


def dropout_mask(like: Tensor, keep: float) -> Tensor:
    """Independent ones with a probability from `keep_probability`, following PyTorch's seed."""
    if not takes_fast_path(like):
        return torch.empty_like(like).bernoulli_(keep)
    count = like.numel()
    seed = int(torch.randint(2**63 - 1, ()))
    noise = np.random.SFC64(seed).random_raw(math.ceil(count / 8)).view(np.uint8)[:count]
    return torch.from_numpy((noise < round(keep * _BYTE_VALUES)).view(np.uint8)).view(like.shape)
