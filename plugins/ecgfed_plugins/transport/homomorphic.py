"""Updates as SEAL ciphertexts that can be added without the key.

The ring has degree 4096 and a 109-bit modulus, the most that the Homomorphic Encryption Standard allows
at 128-bit security. Encryption is symmetric: every site holds the secret key anyway, the noise is
smaller, and the server's context holds no key of any kind. Half of a fresh symmetric ciphertext is
random, so a site sends only that half's seed. TenSEAL's vectors cannot do so, and SEAL's own classes can.
"""

import copy
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import tenseal
import tenseal.sealapi as seal
from numpy.typing import NDArray

from ecgfed_core import EcgfedError, RefusedMessageError, pack, unpack, write_file
from ecgfed_core.contracts import SERVER, Codec, Envelope, Floats, Integers, Options
from ecgfed_plugins.transport import first_format
from ecgfed_plugins.transport.fixed_point import FixedPoint
from ecgfed_plugins.transport.site_envelope import SiteEnvelope

DEGREE, MODULUS_BITS = 4096, [60, 49]
VALUES_PER_PART = DEGREE - 1
CONTEXT = "tenseal.context"


class Ciphertexts(Options):
    format: Literal[1, 2] = 1
    size: int
    parts: list[bytes]


@dataclass(frozen=True)
class Serialiser:
    """SEAL's Python classes read and write only files. Nothing but ciphertexts passes through this one."""

    context: Any
    path: Path

    def dump(self, ciphertext: Any) -> bytes:
        try:
            ciphertext.save(str(self.path))
        except RuntimeError:
            raise EcgfedError(f"{self.path} cannot be written. Make room there, or set TMPDIR.") from None
        part = self.path.read_bytes()
        self.path.unlink()
        return part

    def load(self, part: bytes) -> Any:
        ciphertext = seal.Ciphertext()
        self.path.write_bytes(part)
        ciphertext.load(self.context, str(self.path))
        self.path.unlink()  # Overwriting would make some file systems wait for the disk.
        return ciphertext


class Homomorphic(Codec):
    """Each slot holds a whole number, and the last holds zero. A wrong key or too much noise garbles it."""

    # What the bound maps to, and what SEAL says of a ciphertext's form.
    levels: ClassVar[int]
    ntt_form: ClassVar[bool]
    scale: ClassVar[float]

    def __init__(self, folder: Path, bound: float) -> None:
        try:
            self.context = tenseal.context_from((folder / CONTEXT).read_bytes(), n_threads=1)
        except ValueError, RuntimeError:
            raise EcgfedError(f"{folder / CONTEXT} is damaged. Restore it from a copy.") from None
        self._seal, self._numbers = self.context.seal_context().data, FixedPoint(bound, self.levels)

    @classmethod
    def write_keys(cls, folders: Mapping[str, Path]) -> None:
        context = cls._new_context(encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC, n_threads=1)
        for party, folder in folders.items():
            kept = {"save_secret_key": party != SERVER, "save_relin_keys": False, "save_galois_keys": False}
            write_file(folder / CONTEXT, context.serialize(save_public_key=False, **kept))

    def for_network(self, buffers: NDArray[np.bool_]) -> Codec:
        fitted = copy.copy(self)
        fitted._numbers = replace(self._numbers, buffers=buffers if buffers.any() else None)
        return fitted

    @property
    def step(self) -> float:
        return self._numbers.bound / self.levels

    def can_encode(self, update: Floats) -> bool:
        return self._numbers.holds(update)

    def among_sites(self) -> Envelope:
        key = self._secret_key().data()
        return SiteEnvelope(np.array([key[index] for index in range(key.coeff_count())], "<u8").tobytes())

    def encode(self, update: Floats, share: float) -> bytes:
        if not self.can_encode(update):
            raise EcgfedError(
                f"An update is beyond transport.bound ({self._numbers.bound:g}), so the encrypted sum could "
                "overflow. Start anew with a higher bound or a lower train.learning_rate."
            )
        steps = np.pad(self._numbers.quantise(update, share), (0, -len(update) % VALUES_PER_PART))
        encryptor, encoder = seal.Encryptor(self._seal, self._secret_key()), self._encoder()
        with self._serialiser() as files:
            parts = [
                files.dump(encryptor.encrypt_symmetric(self._to_plaintext(encoder, np.append(row, 0))))
                for row in steps.reshape(-1, VALUES_PER_PART)
            ]
        return pack(Ciphertexts(format=2, size=len(update), parts=parts))

    def accepts(self, encoded: bytes, size: int) -> bool:
        fresh = (2, self._seal.first_parms_id(), self.ntt_form, self.scale, False)
        try:
            held = unpack(encoded, Ciphertexts)
            if (held.format, held.size, len(held.parts)) != (2, size, -(-size // VALUES_PER_PART)):
                return False
            with self._serialiser() as files:
                return all(
                    (part.size(), part.parms_id(), part.is_ntt_form(), part.scale, part.is_transparent())
                    == fresh
                    for part in map(files.load, held.parts)
                )
        except RefusedMessageError, ValueError, RuntimeError:
            return False

    def add(self, encoded: Sequence[bytes]) -> bytes:
        if len(encoded) < self.fewest_sites:
            raise EcgfedError(f"A sum of fewer than {self.fewest_sites} sites would expose their updates.")
        held, evaluator = [unpack(update, Ciphertexts) for update in encoded], seal.Evaluator(self._seal)
        sums = []
        with self._serialiser() as files:
            for first, *others in zip(*(update.parts for update in held), strict=True):
                total = files.load(first)
                for part in others:
                    evaluator.add_inplace(total, files.load(part))
                sums.append(files.dump(total))
        return pack(Ciphertexts(format=2, size=held[0].size, parts=sums))

    def decode(self, encoded: bytes, size: int) -> Floats:
        held = unpack(encoded, Ciphertexts)
        if held.format == 1:
            values, zeros = self._read_first_format(held.parts)
            _check_zeros(zeros, 1e-3)
            return values[:size]
        decryptor, encoder = seal.Decryptor(self._seal, self._secret_key()), self._encoder()
        slots, plaintext = np.empty((len(held.parts), DEGREE), np.int64), seal.Plaintext()
        with self._serialiser() as files:
            for row, part in zip(slots, held.parts, strict=True):
                decryptor.decrypt(files.load(part), plaintext)
                row[:] = self._from_plaintext(encoder, plaintext)
        _check_zeros(slots[:, -1], 1)
        return self._numbers.restore(slots[:, :-1].reshape(-1)[:size])

    def _secret_key(self) -> Any:
        return self.context.secret_key().data

    @contextmanager
    def _serialiser(self) -> Iterator[Serialiser]:
        with tempfile.TemporaryDirectory(prefix="ecgfed-") as scratch:
            yield Serialiser(self._seal, Path(scratch, "ciphertext"))

    @staticmethod
    @abstractmethod
    def _new_context(**shared: Any) -> Any: ...

    @abstractmethod
    def _encoder(self) -> Any: ...

    @abstractmethod
    def _to_plaintext(self, encoder: Any, slots: Integers) -> Any: ...

    @abstractmethod
    def _from_plaintext(self, encoder: Any, plaintext: Any) -> NDArray[Any]: ...

    @abstractmethod
    def _read_first_format(self, parts: Sequence[bytes]) -> tuple[Floats, Floats]: ...


def _check_zeros(slots: NDArray[Any], tolerance: float) -> None:
    if np.abs(slots).max() > tolerance:
        raise EcgfedError("The encrypted sum does not decrypt. Give every site the same TenSEAL key.")


class Bfv(Homomorphic):
    """A signed number of 46 bits in each slot."""

    # The largest 46-bit prime that is 1 modulo twice the degree, as batching requires.
    PLAIN_MODULUS = 70_368_743_669_761
    # The margin takes every site's rounding.
    levels, ntt_form, scale = PLAIN_MODULUS // 2 - 2**20, False, 1.0

    @staticmethod
    def _new_context(**shared: Any) -> Any:
        return tenseal.context(tenseal.SCHEME_TYPE.BFV, DEGREE, Bfv.PLAIN_MODULUS, MODULUS_BITS, **shared)

    def _encoder(self) -> Any:
        return seal.BatchEncoder(self._seal)

    def _to_plaintext(self, encoder: Any, slots: Integers) -> Any:
        encoder.encode(slots.tolist(), plaintext := seal.Plaintext())
        return plaintext

    def _from_plaintext(self, encoder: Any, plaintext: Any) -> NDArray[Any]:
        return np.array(encoder.decode_int64(plaintext), np.int64)

    def _read_first_format(self, parts: Sequence[bytes]) -> tuple[Floats, Floats]:
        return first_format.read_bfv(self.context, parts, self._numbers.bound)


class Ckks(Homomorphic):
    """Two signed numbers of 42 bits in each complex slot.

    One ciphertext's noise is 1/400 of a `STEP`, so rounding takes it off the sum of a thousand sites. Every
    site then gets the same numbers, as does a repeated run.
    """

    STEP = 2.0**-24
    levels, ntt_form, scale = 2**41, True, 2.0**40

    @staticmethod
    def _new_context(**shared: Any) -> Any:
        return tenseal.context(tenseal.SCHEME_TYPE.CKKS, DEGREE, coeff_mod_bit_sizes=MODULUS_BITS, **shared)

    def _encoder(self) -> Any:
        return seal.CKKSEncoder(self._seal)

    def _to_plaintext(self, encoder: Any, slots: Integers) -> Any:
        encoder.encode((slots * self.STEP).view(complex).tolist(), self.scale, plaintext := seal.Plaintext())
        return plaintext

    def _from_plaintext(self, encoder: Any, plaintext: Any) -> NDArray[Any]:
        return np.asarray(np.rint(np.array(encoder.decode_complex(plaintext)).view(float) / self.STEP))

    def _read_first_format(self, parts: Sequence[bytes]) -> tuple[Floats, Floats]:
        return first_format.read_ckks(self.context, parts)


SCHEMES: dict[str, type[Homomorphic]] = {"bfv": Bfv, "ckks": Ckks}
