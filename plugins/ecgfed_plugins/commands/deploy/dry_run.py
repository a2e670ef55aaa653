"""`--dry-run` at the server and at a site: every check before a run, with nothing spent or kept."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecgfed_core import Catalog, EcgfedError, RunSpec, check_installed, initial_network
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.log import logging_to
from ecgfed_plugins.commands.deploy.options import unanswered
from ecgfed_plugins.shared.keys.kit import NODE_KEY, Kit, read_node_key
from ecgfed_plugins.shared.keys.roster import ROSTER
from ecgfed_plugins.shared.keys.rsa_envelope import public_half


def dry_run_server(kit: Path, spec: RunSpec, overrides: Mapping[str, Any], wait: float) -> None:
    """Raises unless every site would accept the run."""
    from ecgfed_plugins.commands.deploy.asking import ask_sites
    from ecgfed_plugins.commands.deploy.handshake import Terms, sites_to_invite
    from ecgfed_plugins.commands.deploy.remote_run import deployed_config

    own, config = Kit.open(kit, of_server=True), deployed_config(spec, overrides, kit, Catalog())
    with logging_to(kit) as log:
        check_installed(config.plugins)
        sites = sites_to_invite(config, own, terms := Terms.of(config.runtime))
        initial_network(config, config.shape)
        log.note("Dry run: the keys and the run file are sound.")
        request = protocol.DryRun(
            invitation=protocol.Invitation.to(config, sites), fingerprint=own.roster.fingerprint
        )
        consents, failures = ask_sites(own, terms, wait, protocol.DRY_RUN, request, protocol.Consent, log)
        for site, consent in consents.items():
            log.note(
                f"{site} accepts the run" + (f": {' And '.join(consent.notes)}" if consent.notes else ".")
            )
        if failures:
            raise unanswered(failures, "The dry run spent nothing, and found these sites not ready:")
        log.note("The dry run spent nothing, and every site accepts. To train, leave out --dry-run.")


def dry_run_site(
    kit: Path, data: str, overrides: Mapping[str, Any], wait: float, proxy: str | None = None
) -> None:
    """Raises at the first thing that is wrong. It answers a server's dry run, and no other request."""
    from ecgfed_plugins.commands.deploy.hospital import Hospital
    from ecgfed_plugins.shared.flower.supernode import SuperNode

    own = Kit.open(kit, of_server=False)
    with own.in_use(), logging_to(kit) as log:
        if public_half(read_node_key(own.keys / NODE_KEY)).decode() != own.roster.sites[own.party].node:
            raise EcgfedError(
                f"{own.keys / NODE_KEY} is not the key that {ROSTER} lists for {own.party}. "
                "Restore it, or have the site enrolled again."
            )
        hospital = Hospital(own, data, overrides, Catalog(), log)
        log.note("Dry run: the keys, the policy, the ledger and the data are sound.")
        asked = SuperNode(own, hospital.answer, log.note, proxy).try_out(wait, protocol.DRY_RUN)
        if hospital.dry_run_fault:
            raise EcgfedError(hospital.dry_run_fault)
        if not asked:
            log.note("The server is in no dry run of its own, so its run was not checked against this site.")
        log.note("The dry run spent nothing, and found nothing wrong. To take part, leave out --dry-run.")
