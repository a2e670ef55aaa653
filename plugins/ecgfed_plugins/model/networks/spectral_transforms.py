"""The constant matrices that turn a causal convolution into independent real products.

For one block of a sequence, `outputs = inverse @ ((signal @ window) * (kernel @ taps))`, where the
window is the block preceded by the steps that its first output sees. The matrices are the real
discrete Fourier transform with Gauss's three-multiplication complex product folded in, so nothing
that uses them handles complex numbers.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

# Longer blocks make the transforms dearer; shorter ones repeat more of each window's history.
_BLOCK_STEPS_PER_TAP = 2.6


@dataclass(frozen=True)
class Block:
    """One overlap-save block: the steps it reads and writes, and its share of the transforms."""

    reads: slice
    writes: slice
    signal: Tensor  # (products, steps read)
    inverse: Tensor  # (steps written, products)


@dataclass(frozen=True)
class Transforms:
    """How to convolve sequences of one length. A value added to product 0 is added to every output."""

    kernel: Tensor  # (products, taps)
    blocks: tuple[Block, ...]


@lru_cache(maxsize=64)
def transforms_for(steps: int, taps: int, dtype: torch.dtype) -> Transforms:
    """Plan a causal convolution whose last tap, as in `conv1d`, meets the current step."""
    history = min(taps, steps) - 1
    hop = math.ceil(steps / math.ceil(steps / (_BLOCK_STEPS_PER_TAP * taps)))
    period = 2 * math.ceil((hop + history) / 2)

    cos, sin = _waves(period, torch.arange(-history, hop))
    signal = _stack(cos, cos + sin, cos, sin).to(dtype)

    lags = torch.arange(taps - 1, -1, -1)
    cos, sin = _waves(period, lags)
    # Taps that reach back past the first step only ever see padding.
    kernel = (_stack(cos, cos, sin - cos, cos + sin) * (lags <= history) / period).to(dtype)

    cos, sin = _waves(period, torch.arange(hop))
    inverse = _stack(cos, 2 * (cos + sin), 2 * sin, -2 * cos).T.to(dtype)

    blocks = []
    for start in range(0, steps, hop):
        first, stop = max(start - history, 0), min(start + hop, steps)
        window = signal[:, first - start + history : stop - start + history]
        outputs = inverse[: stop - start]
        blocks.append(
            Block(slice(first, stop), slice(start, stop), window.contiguous(), outputs.contiguous())
        )
    return Transforms(kernel, tuple(blocks))


def _waves(period: int, times: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines and sines, (frequencies, times), from frequency zero to the Nyquist frequency."""
    angles = torch.outer(torch.arange(period // 2 + 1), times).double() * (2 * math.pi / period)
    return angles.cos(), angles.sin()


def _stack(real: Tensor, *gauss_factors: Tensor) -> Tensor:
    """One row for each of the two real frequencies, then three for each complex one."""
    return torch.cat([real[[0, -1]], *(factor[1:-1] for factor in gauss_factors)])
