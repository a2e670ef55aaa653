"""`federation.toml`: the server's address and every party's public keys. It holds no secret."""

import hashlib
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import tomli_w
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from pydantic import AfterValidator, Field, field_validator

from ecgfed_core import FORMAT, EcgfedError, check_format, check_options, read_toml, refusal, write_file
from ecgfed_core.contracts import EVERYONE, SERVER, Options
from ecgfed_plugins.shared.keys.rsa_envelope import BITS, PEM

ROSTER = "federation.toml"


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name) or name.lower() in (SERVER, EVERYONE):
        raise ValueError(
            f"{name!r} cannot name a site. Use up to 60 letters, digits, - and _, and not "
            f"'{SERVER}' or '{EVERYONE}'"
        )
    return name


def host_and_port(address: str) -> tuple[str, int]:
    wrong = ValueError(f"{address!r} is not HOST:PORT. Write it as in fl.example.org:8443")
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise wrong from None
    if not (host and port and re.fullmatch(r"[A-Za-z0-9.:\[\]_-]+", address)):
        raise wrong
    return host, port


def _public_key(kind: type, bits: int, description: str) -> AfterValidator:
    def check(text: str) -> str:
        try:
            key = serialization.load_pem_public_key(text.encode())
        except ValueError, UnsupportedAlgorithm:
            key = None
        if key is None or not isinstance(key, kind) or getattr(key, "key_size", 0) != bits:
            raise ValueError(f"this is not a public {description} key in PEM form")
        return key.public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()

    return AfterValidator(check)


SealingKey = Annotated[str, _public_key(rsa.RSAPublicKey, BITS, f"RSA-{BITS}")]
SiteName = Annotated[str, AfterValidator(check_name)]


class SiteEntry(Options):
    node: Annotated[str, _public_key(ec.EllipticCurvePublicKey, 384, "P-384")]
    rsa4096: SealingKey


class ServerEntry(Options):
    address: str
    certificate: str
    rsa4096: SealingKey

    @field_validator("address")
    @classmethod
    def _has_a_port(cls, address: str) -> str:
        host_and_port(address)
        return address

    @field_validator("certificate")
    @classmethod
    def _is_a_certificate(cls, text: str) -> str:
        try:
            return x509.load_pem_x509_certificate(text.encode()).public_bytes(PEM).decode()
        except ValueError:
            raise ValueError("this is not a certificate in PEM form") from None


class Document(Options):
    """A versioned TOML file of a kit."""

    format: int = FORMAT


def read_document[Kind: Document](kind: type[Kind], path: Path) -> Kind:
    if not path.is_file():
        raise EcgfedError(f"{path} is missing. Check the path, or restore the file.")
    table, problems = read_toml(path), list[str]()
    check_format(path, table.get("format", FORMAT))
    if (document := check_options(kind, table, "", problems)) is None:
        raise refusal(str(path), problems)
    return document


class Card(Document):
    """The public keys of sites that made their own."""

    sites: dict[SiteName, SiteEntry] = Field(default_factory=dict)

    def save(self, path: Path) -> None:
        write_file(path, tomli_w.dumps(self.model_dump(), multiline_strings=True).encode())


class Roster(Card):
    server: ServerEntry

    @field_validator("sites")
    @classmethod
    def _distinct(cls, sites: dict[str, SiteEntry]) -> dict[str, SiteEntry]:
        own = [(name.lower(), entry.node, entry.rsa4096) for name, entry in sites.items()]
        if any(len(set(column)) < len(sites) for column in zip(*own, strict=True)):
            raise ValueError("two sites share a key, or a name but for its case. Give each its own")
        return dict(sorted(sites.items()))

    @property
    def sealing_keys(self) -> dict[str, str]:
        return {SERVER: self.server.rsa4096} | {name: entry.rsa4096 for name, entry in self.sites.items()}

    @property
    def fingerprint(self) -> str:
        """Short enough to compare by telephone, and too long to forge."""
        return " ".join(re.findall("....", hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]))
