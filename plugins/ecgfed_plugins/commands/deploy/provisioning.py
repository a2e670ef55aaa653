"""Making kits. No key that exists is ever replaced."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ecgfed_core import EcgfedError, check_options, did_you_mean, refusal, write_file
from ecgfed_core.contracts import SERVER
from ecgfed_plugins.commands.deploy.policy import POLICY, default_policy
from ecgfed_plugins.shared.keys.kit import KEYS, NODE_KEY, read_node_key
from ecgfed_plugins.shared.keys.roster import (
    ROSTER,
    Card,
    Roster,
    ServerEntry,
    SiteEntry,
    check_name,
    host_and_port,
    read_document,
)
from ecgfed_plugins.shared.keys.rsa_envelope import (
    PEM,
    PRIVATE_KEY,
    new_private_key,
    public_half,
    read_private_key,
)

CERTIFICATE_YEARS = 10
NEW_KEYS = f"For new keys, delete its {KEYS}/ alone: the ledger, the policy and the runs must stay."


def provision(
    out: Path,
    server: str | None = None,
    sites: Sequence[str] = (),
    cards: Sequence[Path] = (),
    revoke: Sequence[str] = (),
) -> Roster:
    """Start a federation in `out`, or change the one that is there."""
    # The server's own copy comes first: that is where an operator revokes a site by hand.
    path = next((path for path in (out / SERVER / ROSTER, out / ROSTER) if path.exists()), None)
    before = read_document(Roster, path) if path else None
    entries = dict(before.sites) if before else {}
    for name in revoke:
        if entries.pop(name, None) is None or name in sites:
            raise EcgfedError(
                f"--revoke: '{name}' is not enrolled, or is also in --sites. {_hint(name, before)}"
            )
    for card in cards:
        if not (offered := read_document(Card, card).sites):
            raise EcgfedError(f"{card} names no site. Give the file that 'ecgfed provision --own' wrote.")
        for name, entry in offered.items():
            if entries.setdefault(name, entry) != entry:
                raise EcgfedError(f"{card}: '{name}' is enrolled with other keys. Revoke it first.")
    new = [name for name in dict.fromkeys(sites) if name not in entries]
    _check_request(out, server, [*entries, *new], before)
    if used := [name for name in new if before and (out / name / KEYS).exists()]:
        raise EcgfedError(f"{out / used[0]} holds keys that are not enrolled. {NEW_KEYS}")

    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    own = before.server if before and server in (None, before.server.address) else None
    table = {
        "server": own or _server_kit(out / SERVER, str(server)),
        "sites": entries | {name: _site_kit(out / name) for name in new},
    }
    problems: list[str] = []
    if (roster := check_options(Roster, table, "", problems)) is None:
        raise refusal(str(out / ROSTER), problems)
    for folder in (out, *(out / party for party in roster.sealing_keys if (out / party).is_dir())):
        roster.save(folder / ROSTER)
    return roster


def own_keys(name: str, out: Path) -> Path:
    """Make a site's kit at the site, around any keys already in it. Returns the file of its public keys."""
    _check_names([name])
    if (out / ROSTER).exists() and (out / KEYS).exists():
        raise EcgfedError(f"{out} is already part of a federation. {NEW_KEYS}")
    Card(sites={name: _site_kit(out)}).save(card := out / f"{name}.public.toml")
    return card


def _hint(name: str, roster: Roster | None) -> str:
    return did_you_mean(name, roster.sites) if roster else "Check --out."


def _check_names(names: Sequence[str]) -> None:
    try:
        lowered = [check_name(name).lower() for name in names]
    except ValueError as error:
        raise EcgfedError(f"{error}.") from None
    if len(set(lowered)) < len(lowered):
        raise EcgfedError("Two sites' names differ only in their case. Rename one.")


def _check_request(out: Path, server: str | None, sites: Sequence[str], before: Roster | None) -> None:
    if before is None and not (server and sites):
        raise EcgfedError(f"{out} holds no federation. Start one with --server HOST:PORT --sites a,b,c.")
    _check_names(sites)
    try:
        if server:
            host_and_port(server)
    except ValueError as error:
        raise EcgfedError(f"--server: {error}.") from None
    if before and server not in (None, before.server.address) and not (out / SERVER / KEYS).is_dir():
        raise EcgfedError(f"A new address needs the server's kit in {out / SERVER}. Run this where that is.")


def _keys(kit: Path) -> tuple[ec.EllipticCurvePrivateKey, str]:
    """The kit's node key and its public sealing key, made if they are not there."""
    kit.mkdir(mode=0o700, parents=True, exist_ok=True)
    (keys := kit / KEYS).mkdir(mode=0o700, exist_ok=True)
    if not (keys / PRIVATE_KEY).exists():
        write_file(keys / PRIVATE_KEY, new_private_key())
    if not (keys / NODE_KEY).exists():
        key, form = ec.generate_private_key(ec.SECP384R1()), serialization.PrivateFormat.PKCS8
        write_file(keys / NODE_KEY, key.private_bytes(PEM, form, serialization.NoEncryption()))
    return read_node_key(keys / NODE_KEY), public_half(read_private_key(keys / PRIVATE_KEY)).decode()


def _site_kit(kit: Path) -> SiteEntry:
    node, sealing = _keys(kit)
    if not (kit / POLICY).exists():
        write_file(kit / POLICY, default_policy().encode())
    return SiteEntry(node=public_half(node).decode(), rsa4096=sealing)


def _server_kit(kit: Path, address: str) -> ServerEntry:
    """Sites pin the certificate itself, so there is no authority whose key someone must guard."""
    (key, sealing), (host, _), now = _keys(kit), host_and_port(address), datetime.now(UTC)
    try:
        alternative: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        alternative = x509.DNSName(host)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "ecgfed server")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365 * CERTIFICATE_YEARS))
        .add_extension(x509.SubjectAlternativeName([alternative]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA384())
    )
    return ServerEntry(address=address, certificate=certificate.public_bytes(PEM).decode(), rsa4096=sealing)
