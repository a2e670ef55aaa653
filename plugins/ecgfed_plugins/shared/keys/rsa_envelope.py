"""The cryptography of `rsa4096`.

A sealed message is: signature | wrapped AES key | AES-GCM ciphertext. The address is the associated
data and is under the signature too, so a message opens only for the run, round, sender and recipient
that it was sealed for.
"""

import hashlib
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from itertools import cycle
from pathlib import Path

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ecgfed_core import EcgfedError, RefusedMessageError, check_size, write_file
from ecgfed_core.contracts import SERVER, Address, Envelope

BITS = 4096
BLOCK = BITS // 8
PRIVATE_KEY, PEERS = "rsa4096.pem", "rsa4096-peers"
OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), label=None)
PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
# Each AES key seals one message, so a fixed nonce is never used twice with a key.
NONCE = bytes(12)
PEM = serialization.Encoding.PEM
# Finding primes for a hundred sites would outlast their training, and one user holds every key anyway.
SIMULATED_SITE_KEYS = 5


def new_private_key() -> bytes:
    key = rsa.generate_private_key(65537, BITS)
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def read_private_key(path: Path) -> rsa.RSAPrivateKey:
    try:
        # The check is for keys from strangers, and takes longer than a small site's round.
        key = serialization.load_pem_private_key(path.read_bytes(), None, unsafe_skip_rsa_key_validation=True)
    except ValueError, TypeError:
        raise EcgfedError(f"{path} is damaged or has a password. Restore it from a copy.") from None
    if not isinstance(key, rsa.RSAPrivateKey) or key.key_size != BITS:
        raise EcgfedError(f"{path} is not RSA-{BITS}. Replace it with a key that is.")
    return key


def public_half(key: PrivateKeyTypes) -> bytes:
    return key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def write_keys(folders: Mapping[str, Path]) -> None:
    """For a simulation: a private key for each party, and the public keys of those that it talks to."""
    sites = [party for party in folders if party != SERVER]
    with ThreadPoolExecutor() as pool:
        own, *others = pool.map(lambda _: new_private_key(), range(1 + min(len(sites), SIMULATED_SITE_KEYS)))
    for party, key in [(SERVER, own), *zip(sites, cycle(others))]:
        write_file(folders[party] / PRIVATE_KEY, key)
        public = public_half(read_private_key(folders[party] / PRIVATE_KEY))
        for peer in sites if party == SERVER else [SERVER]:
            write_file(folders[peer] / PEERS / f"{party}.pem", public)


class RsaEnvelope(Envelope):
    def __init__(self, folder: Path) -> None:
        self._key = read_private_key(folder / PRIVATE_KEY)
        self._peers = {path.stem: _read_public_key(path) for path in (folder / PEERS).glob("*.pem")}
        self._opened: set[bytes] = set()

    def seal(self, payload: bytes, address: Address) -> bytes:
        bound, secret = _binding(address), AESGCM.generate_key(256)
        check_size(payload)
        body = self._peer(address.recipient).encrypt(secret, OAEP) + AESGCM(secret).encrypt(
            NONCE, payload, bound
        )
        return self._key.sign(bound + hashlib.sha256(body).digest(), PSS, hashes.SHA256()) + body

    def unseal(self, sealed: bytes, address: Address) -> bytes:
        bound, body = _binding(address), memoryview(sealed)[BLOCK:]
        digest = hashlib.sha256(body).digest()
        try:
            self._peer(address.sender).verify(sealed[:BLOCK], bound + digest, PSS, hashes.SHA256())
            payload = AESGCM(self._key.decrypt(bytes(body[:BLOCK]), OAEP)).decrypt(NONCE, body[BLOCK:], bound)
        except InvalidSignature, InvalidTag, ValueError:
            raise RefusedMessageError(
                "it was altered, or is for another run, round, sender or recipient"
            ) from None
        if digest in self._opened:
            raise RefusedMessageError("it is a replay")
        self._opened.add(digest)
        return payload

    def _peer(self, name: str) -> rsa.RSAPublicKey:
        if name not in self._peers:
            raise RefusedMessageError(f"no key is pinned for {name}")
        return self._peers[name]


def _read_public_key(path: Path) -> rsa.RSAPublicKey:
    try:
        key = serialization.load_pem_public_key(path.read_bytes())
    except ValueError:
        raise EcgfedError(f"{path} is damaged. Restore it from a copy.") from None
    if not isinstance(key, rsa.RSAPublicKey) or key.key_size != BITS:
        raise EcgfedError(f"{path} is not RSA-{BITS}. Replace it with a key that is.")
    return key


def _binding(address: Address) -> bytes:
    return json.dumps(["ecgfed rsa4096 1", *astuple(address)]).encode()
