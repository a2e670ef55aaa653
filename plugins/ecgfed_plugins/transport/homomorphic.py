"""Updates as TenSEAL ciphertexts that can be added without the key.

The ring has degree 4096 and a 109-bit modulus, the most that the Homomorphic Encryption Standard allows
at 128-bit security. Encryption is symmetric: every site holds the secret key anyway, the noise is
smaller, and the server's context holds no key of any kind.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import iadd
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tenseal
from numpy.typing import NDArray

from ecgfed_core.contracts import SERVER, Codec, Options
from ecgfed_core.data.recording import Floats
from ecgfed_core.errors import EcgfedError, RefusedMessageError
from ecgfed_core.federation.messages import pack, unpack
from ecgfed_core.storage import write_file

DEGREE, MODULUS_BITS = 4096, [60, 49]
CONTEXT = "tenseal.context"


class Ciphertexts(Options):
    size: int
    parts: list[bytes]


class Homomorphic(Codec):
    """The last slot of each ciphertext holds zero. A wrong key or spent noise budget garbles it too."""

    values_per_part: ClassVar[int]
    vector: ClassVar[Any]

    def __init__(self, folder: Path, bound: float) -> None:
        self.bound = bound
        try:
            self.context = tenseal.context_from((folder / CONTEXT).read_bytes(), n_threads=1)
        except (ValueError, RuntimeError):
            raise EcgfedError(f"{folder / CONTEXT} is damaged. Restore it from a copy.") from None

    @classmethod
    def write_keys(cls, folders: Mapping[str, Path]) -> None:
        context = cls._new_context(encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC, n_threads=1)
        for party, folder in folders.items():
            kept = {"save_secret_key": party != SERVER, "save_relin_keys": False, "save_galois_keys": False}
            write_file(folder / CONTEXT, context.serialize(save_public_key=False, **kept))

    def encode(self, update: Floats, share: float) -> bytes:
        # Shares sum to at most one, so if each update is within the bound, then so is any sum.
        if not np.abs(update).max() <= self.bound:
            raise EcgfedError(
                f"An update is beyond transport.bound ({self.bound:g}), so the encrypted sum could overflow. "
                "Start anew with a higher bound or a lower train.learning_rate."
            )
        values = np.zeros((self._parts(len(update)), self.values_per_part))
        values.reshape(-1)[: len(update)] = update
        slots = np.pad(self._to_slots(values * share), ((0, 0), (0, 1)))
        # The Python wrapper would check and copy every value once more.
        parts = [self.vector(self.context.data, row).serialize() for row in slots.tolist()]
        return pack(Ciphertexts(size=len(update), parts=parts))

    def accepts(self, encoded: bytes, size: int) -> bool:
        try:
            held = unpack(encoded, Ciphertexts)
            slots = self._to_slots(np.zeros((1, self.values_per_part))).shape[1] + 1
            sizes = [vector.size() for vector in self._load(held)]
        except (RefusedMessageError, ValueError, RuntimeError):
            return False
        return held.size == size and sizes == [slots] * self._parts(size)

    def add(self, encoded: Sequence[bytes]) -> bytes:
        if len(encoded) < self.fewest_sites:
            raise EcgfedError(f"A sum of fewer than {self.fewest_sites} sites would expose their updates.")
        held = [unpack(update, Ciphertexts) for update in encoded]
        sums = (reduce(iadd, vectors) for vectors in zip(*map(self._load, held), strict=True))
        return pack(Ciphertexts(size=held[0].size, parts=[total.serialize() for total in sums]))

    def decode(self, encoded: bytes, size: int) -> Floats:
        slots = np.array([vector.decrypt() for vector in self._load(unpack(encoded, Ciphertexts))])
        if np.abs(slots[:, -1]).max() > 1e-3:
            raise EcgfedError("The encrypted sum does not decrypt. Give every site the same TenSEAL key.")
        return self._from_slots(slots[:, :-1]).reshape(-1)[:size].astype(np.float32)

    def _parts(self, size: int) -> int:
        return -(-size // self.values_per_part)

    def _load(self, held: Ciphertexts) -> Iterator[Any]:
        return (self.vector(self.context.data, part) for part in held.parts)

    @staticmethod
    @abstractmethod
    def _new_context(**shared: Any) -> Any: ...

    def _to_slots(self, values: NDArray[Any]) -> NDArray[Any]:
        return values

    def _from_slots(self, slots: NDArray[Any]) -> NDArray[Any]:
        return slots


class Bfv(Homomorphic):
    """Two signed fixed-point values of 23 bits in each 46-bit slot."""

    values_per_part = 2 * (DEGREE - 1)
    vector = tenseal._ts_cpp.BFVVector
    # The largest 46-bit prime that is 1 modulo twice the degree, as batching requires.
    PLAIN_MODULUS = 70_368_743_669_761
    BITS = 23
    # What the bound maps to. The margin takes the rounding of 8,000 sites.
    LEVELS = 2 ** (BITS - 1) - 4096

    @staticmethod
    def _new_context(**shared: Any) -> Any:
        return tenseal.context(tenseal.SCHEME_TYPE.BFV, DEGREE, Bfv.PLAIN_MODULUS, MODULUS_BITS, **shared)

    def _to_slots(self, values: NDArray[Any]) -> NDArray[Any]:
        high, low = np.hsplit(np.rint(values * (self.LEVELS / self.bound)).astype(np.int64), 2)
        slots: NDArray[Any] = (high << self.BITS) + low
        return slots

    def _from_slots(self, slots: NDArray[Any]) -> NDArray[Any]:
        high = (slots + 2 ** (self.BITS - 1)) >> self.BITS
        return np.asarray(np.hstack([high, slots - (high << self.BITS)]) * (self.bound / self.LEVELS))


class Ckks(Homomorphic):
    """One approximate real value in each slot."""

    values_per_part = DEGREE // 2 - 1
    vector = tenseal._ts_cpp.CKKSVector

    @staticmethod
    def _new_context(**shared: Any) -> Any:
        context = tenseal.context(
            tenseal.SCHEME_TYPE.CKKS, DEGREE, coeff_mod_bit_sizes=MODULUS_BITS, **shared
        )
        context.global_scale = 2**40
        return context


SCHEMES: dict[str, type[Homomorphic]] = {"bfv": Bfv, "ckks": Ckks}
