"""One question from the server to its sites, outside any run."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ecgfed_core import Catalog, EcgfedError, Observer, check_options, exchange, refusal
from ecgfed_core.contracts import Fleet, Options, Runtime
from ecgfed_plugins.commands.deploy.handshake import Terms, enrolled
from ecgfed_plugins.commands.deploy.network_grid import NetworkGrid, Patience
from ecgfed_plugins.shared.flower.superlink import SuperLink
from ecgfed_plugins.shared.keys.kit import Kit

TERMS = ("runtime.sites", "runtime.listen", "runtime.timeout")


def terms_from(overrides: Mapping[str, Any], catalog: Catalog, others: Sequence[str] = ()) -> Terms:
    """`others` are the keys that the command takes besides."""
    for key in overrides.keys() - {*TERMS}:
        raise EcgfedError(f"--set {key}: that has no effect here. Set only {', '.join([*others, *TERMS])}.")
    problems = list[str]()
    table = {key.removeprefix("runtime."): value for key, value in overrides.items()}
    runtime = check_options(catalog.find("runtime", "network"), table, "runtime.", problems)
    if not isinstance(runtime, Runtime):
        raise refusal("--set", problems)
    return Terms.of(runtime)


def ask_sites[Content: Options](
    kit: Kit, terms: Terms, wait: float, kind: str, request: Options, reply: type[Content], log: Observer
) -> tuple[dict[str, Content], dict[str, str]]:
    """The answers, and why each other site gave none. A site has `wait` seconds to dial in."""
    sites, run_id = enrolled(kit, terms.sites), secrets.token_hex(8)
    superlink, address = SuperLink(kit, sites, run_id), kit.roster.server.address
    with kit.in_use(), superlink.listening(terms.listen, log.note):
        log.note(f"Listening at {address} for {', '.join(sites)}, for up to {wait:g} s.")
        log.note(f"The federation's fingerprint is {kit.roster.fingerprint}.")
        patience = Patience(0, awaits_offline=True, offline_seconds=wait)
        grid = NetworkGrid(superlink, lambda message: patience, log.note)
        fleet = Fleet(grid, {site: superlink.nodes[site] for site in sites}, kit.keys, terms.timeout)
        answers = exchange(fleet, kit.link(run_id), kind, 0, dict.fromkeys(sites, request), reply)
        silent = {site for site, node in fleet.nodes.items() if node in grid.silent}
    failures = {}
    for site, answer in answers.items():
        if site in silent:
            failures[site] = (
                f"it did not answer. Check that 'ecgfed site' is running there and can reach {address}, "
                "or raise --wait."
            )
        elif answer.content is None:
            failures[site] = (
                f"{answer.failure}." + " Check that it has the server's federation.toml." * answer.refused
            )
    return {site: answer.content for site, answer in answers.items() if answer.content is not None}, failures
