"""What one site seals for the others, under a key derived from a secret that they share."""

import json
import os
from dataclasses import astuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ecgfed_core import RefusedMessageError, check_size
from ecgfed_core.contracts import Address, Envelope

NONCE_BYTES = 12


class SiteEnvelope(Envelope):
    """A sealed message is: nonce | AES-256-GCM ciphertext, with the address as its associated data."""

    def __init__(self, secret: bytes) -> None:
        self._cipher = AESGCM(HKDF(hashes.SHA256(), 32, None, b"ecgfed among sites 1").derive(secret))

    def seal(self, payload: bytes, address: Address) -> bytes:
        check_size(payload)
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, payload, _binding(address))

    def unseal(self, sealed: bytes, address: Address) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], _binding(address))
        except InvalidTag, ValueError:
            raise RefusedMessageError("its snapshot was altered, or is of another run or round") from None


def _binding(address: Address) -> bytes:
    return json.dumps(astuple(address)).encode()
