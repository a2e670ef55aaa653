"""A party's folder: its private keys, and the roster that pins everyone else's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock, Timeout

from ecgfed_core import Catalog, EcgfedError, Link, write_file
from ecgfed_core.contracts import SERVER, Transport
from ecgfed_plugins.shared.keys.roster import ROSTER, Roster, read_document
from ecgfed_plugins.shared.keys.rsa_envelope import PEERS, PRIVATE_KEY, public_half, read_private_key

KEYS = "keys"
# A site's signs its requests to the SuperLink; the server's is the key of its certificate.
NODE_KEY, CERTIFICATE = "node.pem", "certificate.pem"


def read_node_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except ValueError, TypeError:
        raise EcgfedError(f"{path} is damaged or has a password. Restore it from a copy.") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.key_size != 384:
        raise EcgfedError(f"{path} is not a P-384 key. Replace it with one that is.")
    return key


@dataclass(frozen=True)
class Kit:
    folder: Path
    party: str
    roster: Roster

    @property
    def keys(self) -> Path:
        return self.folder / KEYS

    @classmethod
    def open(cls, folder: Path, *, of_server: bool) -> Kit:
        keys = folder / KEYS
        if not (keys / PRIVATE_KEY).is_file():
            raise EcgfedError(f"{folder} is not a kit. Give one party's folder from 'ecgfed provision'.")
        roster = read_document(Roster, folder / ROSTER)
        for path in (keys / PRIVATE_KEY, keys / NODE_KEY):
            if os.name == "posix" and path.stat().st_mode & 0o077:
                raise EcgfedError(f"Other users can read {path}. Run 'chmod -R go= {folder}'.")
        own = public_half(read_private_key(keys / PRIVATE_KEY)).decode()
        party = next((party for party, key in roster.sealing_keys.items() if key == own), None)
        if party is None:
            raise EcgfedError(
                f"{folder / ROSTER} does not list this kit's key: the site is unknown or revoked. "
                "Ask whoever provisions the federation to add it."
            )
        if (party == SERVER) != of_server:
            command = "server" if party == SERVER else "site"
            raise EcgfedError(f"{folder} is the kit of '{party}'. Start it with 'ecgfed {command}'.")
        return cls(folder, party, roster)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold the kit for this process, with the files that TLS and `rsa4096` read made from the roster."""
        try:
            held = FileLock(self.folder / ".lock", timeout=0).acquire()
        except Timeout:
            raise EcgfedError(f"Another process is using {self.folder}. Wait for it, or stop it.") from None
        with held:
            for stale in (self.keys / PEERS).glob("*.pem"):
                stale.unlink()
            for party, key in self.roster.sealing_keys.items():
                write_file(self.keys / PEERS / f"{party}.pem", key.encode())
            write_file(self.keys / CERTIFICATE, self.roster.server.certificate.encode())
            yield

    def link(self, run_id: str) -> Link:
        """For the messages around a run, which are sealed whatever its transport is."""
        sealing = Catalog().find("transport", "rsa4096")()
        assert isinstance(sealing, Transport)
        return Link([sealing], run_id, self.party, self.keys)
