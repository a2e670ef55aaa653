from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, terminal


def provision(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The federation's folder, new or to change.")],
    server: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where sites will dial.")] = None,
    sites: Annotated[str, typer.Option(metavar="A,B,C", help="Make kits for these sites.")] = "",
    key: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Enrol a site by the public keys that it sent.")
    ] = None,
    revoke: Annotated[str, typer.Option(metavar="A,B", help="Take these sites off the roster.")] = "",
    own: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="At a site: make its own kit in DIR, and a FILE to send."),
    ] = None,
) -> None:
    """Write a kit of keys for the server and for each site."""
    from ecgfed_plugins.commands.deploy import provisioning
    from ecgfed_plugins.shared.keys.roster import ROSTER

    console = terminal()
    if own is not None:
        if server or sites or key or revoke:
            raise EcgfedError("--own makes one site's kit, and takes no other option but --out.")
        card = provisioning.own_keys(own, out)
        console.print(f"Send {card} to whoever provisions. Put the {ROSTER} that you get back in {out}.")
        return
    roster = provisioning.provision(out, server, _names(sites), key or [], _names(revoke))
    console.print(f"Server {roster.server.address}; sites: {', '.join(roster.sites) or 'none'}.")
    if kits := [str(out / party) for party in roster.sealing_keys if (out / party).is_dir()]:
        console.print(f"Kits: {', '.join(kits)}. Hand each to its party alone, and keep no copy.")
    console.print(f"Parties that already have a kit need only the new {out / ROSTER}.")
    console.print(f"Fingerprint, which every party's log must show: {roster.fingerprint}")


def _names(listed: str) -> list[str]:
    return [name for part in listed.split(",") if (name := part.strip())]
