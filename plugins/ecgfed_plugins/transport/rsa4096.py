from collections.abc import Mapping
from pathlib import Path

from ecgfed_core.contracts import Envelope, Transport


class Rsa4096(Transport):
    """Each message under a fresh AES-256-GCM key, wrapped with RSA-4096-OAEP and signed with RSA-PSS."""

    name = "rsa4096"
    seals = True

    def provision(self, keys: Mapping[str, Path]) -> None:
        from ecgfed_plugins.shared.keys.rsa_envelope import write_keys

        write_keys(keys)

    def envelope(self, party: str, keys: Path) -> Envelope:
        from ecgfed_plugins.shared.keys.rsa_envelope import RsaEnvelope

        return RsaEnvelope(keys)
