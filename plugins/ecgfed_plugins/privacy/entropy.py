"""Random numbers that an observer cannot predict from earlier ones: an AES-256 key stream."""

import hashlib
import math
import os
from typing import Self

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from torch import Tensor

# Where the 624 words of the Mersenne Twister lie, as 64-bit integers, in the state of PyTorch's generator.
TWISTER = slice(3, 3 + 624)


class Entropy:
    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    @classmethod
    def fresh(cls, repeatable_by: str | None = None) -> Self:
        """Keyed by the operating system or, to repeat a run, by these words."""
        return cls(
            os.urandom(32) if repeatable_by is None else hashlib.sha256(repeatable_by.encode()).digest()
        )

    def integers(self, count: int) -> NDArray[np.int64]:
        """Of 53 bits, which is what a float64 holds."""
        return np.asarray(np.frombuffer(self._stream.update(bytes(8 * count)), "<i8") & (2**53 - 1), np.int64)

    def uniform(self, count: int) -> NDArray[np.float64]:
        """In [0, 1)."""
        return self.integers(count).astype(np.float64) * 2.0**-53

    def subset(self, count: int, rate: float) -> NDArray[np.int64]:
        """Each of `range(count)` with probability `rate`. Drawing the gaps spares a number for each."""
        if rate == 1:
            return np.arange(count)
        places = np.array([-1.0])
        while places[-1] < count:
            gaps = 1 + np.floor(np.log1p(-self.uniform(int(count * rate) + 16)) / math.log1p(-rate))
            places = np.concatenate([places, places[-1] + gaps.cumsum()])
        return places[(places >= 0) & (places < count)].astype(np.int64)

    def laplace(self, count: int, scale: float) -> NDArray[np.int64]:
        """Whole numbers k, as likely as exp(-|k| / scale): each is a difference of two geometric ones."""
        up, down = np.floor(-scale * np.log1p(-self.uniform(2 * count))).reshape(2, -1)
        return np.asarray(up - down, np.int64)

    def seed_torch(self, device: torch.device) -> None:
        """Replace the whole state of PyTorch's CPU generator, which keeps only 32 bits of a seed."""
        state = torch.default_generator.manual_seed(0).get_state()
        state.view(torch.int64)[TWISTER] = torch.from_numpy(self.integers(624) & (2**32 - 1))
        torch.default_generator.set_state(state)
        if device.type == "cuda":
            torch.cuda.manual_seed(int.from_bytes(self._stream.update(bytes(8))))

    def exact_normal(self, count: int) -> NDArray[np.float64]:
        """In float64 throughout, for sums that are released with all their digits."""
        radii, turns = self.uniform(2 * count).reshape(2, -1)
        return np.asarray(np.sqrt(-2 * np.log1p(-radii)) * np.cos(2 * math.pi * turns))

    def normal(self, count: int, device: torch.device | str = "cpu") -> Tensor:
        """Box and Muller's transform. The radius is found in float64, so that the tails reach 8.5."""
        radii, turns = torch.from_numpy(self.uniform(count + count % 2)).to(device).view(2, -1)
        radius = radii.neg_().add_(1).log_().mul_(-2).float().sqrt_()
        angle = turns.float().mul_(2 * math.pi)
        return torch.cat([angle.cos().mul_(radius), angle.sin_().mul_(radius)])[:count]
