"""Which device and precision a site computes in, and how that is kept repeatable."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ecgfed_core.config import RunConfig
from ecgfed_core.errors import EcgfedError


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    threads: int

    @classmethod
    def choose(cls, config: RunConfig) -> Hardware:
        """By rule and not by timing, so that a resumed run chooses as it did before."""
        device, precision = config.train.device, config.train.precision
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        elif device == "cuda" and not torch.cuda.is_available():
            raise EcgfedError('train.device is "cuda", but PyTorch finds no GPU. Set it to "auto" or "cpu".')
        if precision == "auto":
            faster = has_bf16(device) and config.model.gains_from_bf16(device, config.train.batch)
            precision = "bf16" if faster else "fp32"
        return cls(device, precision, config.train.threads)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bf16")

    @contextmanager
    def repeatable(self, seed: int) -> Iterator[None]:
        """Make PyTorch's results follow from `seed` alone, and put its settings back afterwards."""
        on_gpu = self.device == "cuda"
        threads = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            with (
                torch.random.fork_rng(devices=[torch.cuda.current_device()] if on_gpu else []),
                torch.backends.cudnn.flags(enabled=True, deterministic=True),
            ):
                torch.default_generator.manual_seed(seed)
                if on_gpu:
                    torch.cuda.manual_seed(seed)
                yield
        finally:
            torch.set_num_threads(threads)


def has_bf16(device: str) -> bool:
    """Whether bf16 is in the hardware; emulated, it is slower than fp32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
