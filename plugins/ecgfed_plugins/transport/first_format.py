"""Sums in the first format of `Ciphertexts`, which an unfinished run may hold. They are only ever read."""

from collections.abc import Sequence

import numpy as np
import tenseal

from ecgfed_core.contracts import Floats

BITS = 23
LEVELS = 2 ** (BITS - 1) - 4096


def read_bfv(context: tenseal.Context, parts: Sequence[bytes], bound: float) -> tuple[Floats, Floats]:
    """The values, two to a slot, and each ciphertext's last slot, which should hold zero."""
    slots = np.array([tenseal.bfv_vector_from(context, part).decrypt() for part in parts])
    high = (slots[:, :-1] + 2 ** (BITS - 1)) >> BITS
    values = np.hstack([high, slots[:, :-1] - (high << BITS)]) * (bound / LEVELS)
    return values.astype(np.float32).ravel(), slots[:, -1]


def read_ckks(context: tenseal.Context, parts: Sequence[bytes]) -> tuple[Floats, Floats]:
    """Likewise, with one value to a slot, as it is."""
    slots = np.array([tenseal.ckks_vector_from(context, part).decrypt() for part in parts])
    return slots[:, :-1].astype(np.float32).ravel(), slots[:, -1]
