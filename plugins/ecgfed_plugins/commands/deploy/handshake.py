"""The server's side of a deployment: bring the sites together, hand them to the run, and send them off."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial

from flwr.app import Message

from ecgfed_core import (
    FORMAT,
    EcgfedError,
    Link,
    OwnModel,
    RunConfig,
    check_format,
    counted,
    did_you_mean,
    exchange,
    initial_network,
    read_toml,
    write_json,
)
from ecgfed_core.contracts import PLAINTEXT_UPDATES, SERVER, Codec, Fleet, Job, Options, Runtime
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.network_grid import NetworkGrid, Patience
from ecgfed_plugins.commands.deploy.protocol import Consent
from ecgfed_plugins.shared.flower.superlink import SuperLink
from ecgfed_plugins.shared.keys.kit import KEYS, Kit

FAREWELL_SECONDS = 15.0


@dataclass(frozen=True)
class Terms:
    sites: list[str] | None
    quorum: int | None
    timeout: float
    listen: str | None

    @classmethod
    def of(cls, runtime: Runtime) -> Terms:
        return cls(**runtime.model_dump(include={own.name for own in fields(cls)}))


@contextmanager
def gather_sites(job: Job, kit: Kit, terms: Terms) -> Iterator[Fleet]:
    record, note = job.folder.members, job.observer.note
    if record.exists():
        stored = json.loads(record.read_bytes())
        check_format(record, stored.get("format"))
        sites, invited = stored["sites"], stored.get("invited", len(stored["sites"]))
        if terms.sites and set(sites) - set(terms.sites):
            raise EcgfedError(
                f"runtime.sites: this run began with {', '.join(sites)}. "
                "To go on without one, lower runtime.timeout or runtime.quorum."
            )
        if isinstance(job.config.model, OwnModel) and _began_with_other_code(job, job.config.model):
            raise EcgfedError(
                f"{job.config.model.network.name} has changed since the sites began this run with it. "
                "Restore it, or choose another --out."
            )
    else:
        invited = len(sites := sites_to_invite(job.config, kit, terms))
        # A site is charged when it first answers, so whatever can fail here must fail before that.
        initial_network(job.config, job.config.shape)
    quorum = max(terms.quorum or len(sites) // 2 + 1, _fewest(job.config, invited))
    superlink = SuperLink(kit, sites, job.folder.run_id)
    with kit.in_use(), superlink.listening(terms.listen, note):
        note(f"Listening at {kit.roster.server.address} for {', '.join(sites)}; the quorum is {quorum}.")
        note(f"The federation's fingerprint is {kit.roster.fingerprint}.")
        grid = NetworkGrid(superlink, partial(_patience, quorum, job.config.rounds), note)
        nodes = {site: superlink.nodes[site] for site in sites}
        fleet, link = (
            Fleet(grid, nodes, kit.keys, terms.timeout, job.folder.server / KEYS),
            kit.link(job.folder.run_id),
        )
        if not record.exists():
            fleet = _admit(job, fleet, link)
            write_json(record, {"format": FORMAT, "sites": list(fleet.nodes), "invited": invited})
        yield replace(fleet, away=partial(_away, grid, fleet.nodes, quorum))
        farewells = dict.fromkeys(fleet.nodes, protocol.Farewell())
        exchange(replace(fleet, timeout=FAREWELL_SECONDS), link, protocol.LEAVE, 0, farewells, Consent)


def _began_with_other_code(job: Job, model: OwnModel) -> bool:
    return bool(read_toml(job.folder.config)["model"].get("sha256") != model.sha256)


def enrolled(kit: Kit, chosen: list[str] | None) -> list[str]:
    for site in (site for site in chosen or () if site not in kit.roster.sites):
        raise EcgfedError(f"runtime.sites: '{site}' is not enrolled. {did_you_mean(site, kit.roster.sites)}")
    if not (sites := sorted(set(chosen or kit.roster.sites))):
        raise EcgfedError(f"{kit.folder} has no site enrolled. Add some with 'ecgfed provision --sites'.")
    return sites


def sites_to_invite(config: RunConfig, kit: Kit, terms: Terms) -> list[str]:
    sites = enrolled(kit, terms.sites)
    if terms.quorum and terms.quorum > len(sites):
        raise EcgfedError(f"runtime.quorum is {terms.quorum}, and there are {len(sites)} sites. Lower it.")
    _check_enough(config, len(sites), len(sites))
    return sites


def _fewest(config: RunConfig, invited: int) -> int:
    """A round of fewer cannot be combined, and would spend the others' budget for nothing."""
    if shared := config.privacy.shared_noise(invited):
        return shared.fewest_sites
    return Codec.fewest_sites if config.rules_out(PLAINTEXT_UPDATES) else 1


def _check_enough(config: RunConfig, sites: int, invited: int) -> None:
    drawn, fewest = config.aggregator.how_many(sites), _fewest(config, invited)
    if drawn < Codec.fewest_sites and drawn < fewest:
        raise EcgfedError(
            f"A round would have {counted(drawn, 'site')}, and an encrypted sum needs {fewest}. "
            "Add sites, or raise aggregator.fraction."
        )
    if drawn < fewest:
        raise EcgfedError(
            f"A round would have {drawn} of the {invited} invited sites, and shared noise takes {fewest}. "
            "Bring the others in, leave them out of runtime.sites, or raise privacy.dropouts."
        )


def _patience(quorum: int, rounds: int, message: Message) -> Patience:
    match message.metadata.message_type:
        case "train":
            return Patience(quorum, awaits_slow=int(message.metadata.group_id) > rounds)
        case protocol.LEAVE:
            return Patience(0)
    return Patience(quorum, awaits_offline=True, unanimous=True)


def _away(grid: NetworkGrid, nodes: Mapping[str, int], quorum: int) -> list[str]:
    expected = grid.expected()
    away = [site for site, node in nodes.items() if node not in expected]
    return away if len(nodes) - len(away) >= quorum else []


def _admit(job: Job, fleet: Fleet, link: Link) -> Fleet:
    """The fleet of those that consent, each holding the keys of this run."""
    job.observer.note(_purpose(job.config))
    if isinstance(model := job.config.model, OwnModel):
        job.observer.note(f"Each site must have approved {model.name}, with sha256 {model.sha256}.")
    invitation = protocol.Invitation.to(job.config, list(fleet.nodes))
    consents = _ask(fleet, link, protocol.INVITE, dict.fromkeys(fleet.nodes, invitation), Consent)
    for site in fleet.nodes:
        for note in consents[site].notes if site in consents else ["it did not come in time."]:
            job.observer.note(f"{site} {'takes part' if site in consents else 'is left out'}: {note}")
    _check_enough(job.config, len(consents), len(invitation.sites))
    fleet = replace(fleet, nodes={site: fleet.nodes[site] for site in consents})
    if job.config.rules_out(PLAINTEXT_UPDATES) and fleet.run_keys:
        maker, order = next(iter(consents)), protocol.KeyOrder(sites=list(consents))
        sealed = _ask(fleet, link, protocol.MAKE_KEYS, {maker: order}, protocol.KeyBundles)[maker].sealed
        link.receive(sealed.get(SERVER, b""), protocol.Files, 0, maker).write(fleet.run_keys)
        deliveries = {
            site: protocol.KeyDelivery(maker=maker, sealed=sealed.get(site, b"")) for site in consents
        }
        keyed = _ask(fleet, link, protocol.TAKE_KEYS, deliveries, Consent)
        fleet = replace(fleet, nodes={site: fleet.nodes[site] for site in keyed})
        job.observer.note(f"{maker} made the run's secret key, and sealed it to {', '.join(keyed)}.")
    return fleet


def _purpose(config: RunConfig) -> str:
    shape, outputs = config.shape, ", ".join(config.shape.classes)
    if config.task.targets != "class" or shape.example != "beat":
        return f"Inviting sites to {config.task.title}, to predict {outputs} for each {shape.unit}."
    other = "beat" if shape.unit == "record" else "record"
    return (
        f"Inviting sites that label each {shape.unit} as {outputs}. "
        f"If they label {other}s instead, add --set dataset.per={other}."
    )


def _ask[Content: Options](
    fleet: Fleet, link: Link, kind: str, requests: Mapping[str, Options], reply: type[Content]
) -> dict[str, Content]:
    answers = exchange(fleet, link, kind, 0, requests, reply)
    for site, answer in answers.items():
        if answer.refused:
            raise EcgfedError(f"{site}: {answer.failure}. Check that it has the server's federation.toml.")
    return {site: answer.content for site, answer in answers.items() if answer.content}
