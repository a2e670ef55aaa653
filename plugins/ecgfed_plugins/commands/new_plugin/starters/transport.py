import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ecgfed_core import RefusedMessageError, hookimpl, write_file
from ecgfed_core.contracts import SERVER, Address, Envelope, Transport

NONCE_BYTES = 12


class Starter(Transport):
    """AES-256-GCM under a key that each site shares with the server."""

    name = "starter"
    seals = True

    def provision(self, keys: Mapping[str, Path]) -> None:
        for site in keys.keys() - {SERVER}:
            key = os.urandom(32)
            for party in (site, SERVER):
                write_file(keys[party] / f"starter-{site}.key", key)

    def envelope(self, party: str, keys: Path) -> Envelope:
        return SharedKey(keys)


@dataclass
class SharedKey(Envelope):
    keys: Path
    opened: set[bytes] = field(default_factory=set)

    def seal(self, payload: bytes, address: Address) -> bytes:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(NONCE_BYTES)
        return nonce + AESGCM(self._key(address)).encrypt(nonce, payload, repr(address).encode())

    def unseal(self, sealed: bytes, address: Address) -> bytes:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce, body = sealed[:NONCE_BYTES], sealed[NONCE_BYTES:]
        try:
            payload = AESGCM(self._key(address)).decrypt(nonce, body, repr(address).encode())
        except InvalidTag, ValueError:
            raise RefusedMessageError("it was altered, or is for someone else") from None
        if nonce in self.opened:
            raise RefusedMessageError("it is a replay")
        self.opened.add(nonce)
        return payload

    def _key(self, address: Address) -> bytes:
        site = address.recipient if address.sender == SERVER else address.sender
        return (self.keys / f"starter-{site}.key").read_bytes()


@hookimpl
def register_transports(register: Callable[[type[Transport]], None]) -> None:
    register(Starter)
