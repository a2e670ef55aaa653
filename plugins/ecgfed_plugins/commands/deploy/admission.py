"""From an invitation to a run that the site is willing to train, or to a refusal."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ecgfed_core import Catalog, EcgfedError, RunConfig, RunFile, check_installed
from ecgfed_plugins.commands.deploy.networks import ApprovedNetworks
from ecgfed_plugins.commands.deploy.policy import POLICY, Policy
from ecgfed_plugins.commands.deploy.protocol import (
    MODEL_KEYS,
    OLDER_KEYS,
    SENT_KEYS,
    Invitation,
    RefusalError,
    plugin_packages,
)
from ecgfed_plugins.commands.deploy.rules import IMPLIED, MODEL_POINTS, SITE_POINTS, unsafe, unsafe_to_score


def refuse_for(reasons: Iterable[str]) -> None:
    if listed := list(reasons):
        raise RefusalError(" And ".join(listed))


def admit(invitation: Invitation, policy: Policy, networks: ApprovedNetworks, catalog: Catalog) -> RunConfig:
    """Names are checked before any plugin sees an option, and nothing here touches a file."""
    run_file = _as_sent(invitation, (*SENT_KEYS, *OLDER_KEYS), networks, catalog)
    refuse_for(_unwelcome_plugins(run_file, policy, SITE_POINTS))
    config = run_file.validate()
    refuse_for([*unsafe(config), *policy.objections(config), *_missing_extras(config)])
    return config


def admit_model(
    invitation: Invitation, policy: Policy, networks: ApprovedNetworks, catalog: Catalog
) -> RunConfig:
    """As `admit`, for a model that is only scored."""
    refuse_for(policy.objections_to_testing_all())
    run_file = _as_sent(invitation, MODEL_KEYS, networks, catalog)
    refuse_for(_unwelcome_plugins(run_file, policy, MODEL_POINTS))
    config = for_scoring(run_file)
    if (privacy := policy.insisted_privacy(catalog)) and not isinstance(config.privacy, privacy):
        raise RefusalError(f"its policy insists on '{privacy.name}'. Add '--set privacy={privacy.name}'.")
    refuse_for([*unsafe_to_score(config), *policy.objections_to_reading(config), *_missing_extras(config)])
    return config


def for_scoring(run_file: RunFile) -> RunConfig:
    """Privacy only adds noise to the sums here, so what it asks of training must not change the model."""
    unprotected = run_file.replacing(privacy=run_file.registry.defaults["privacy"]).validate()
    return unprotected.model_copy(update={"privacy": run_file.assemble().privacy})


def _as_sent(
    invitation: Invitation, keys: Iterable[str], networks: ApprovedNetworks, catalog: Catalog
) -> RunFile:
    table = json.loads(invitation.run)
    refuse_for(_beyond_the_servers_say(table, keys))
    fixed = IMPLIED | {"partitioner": "by_site", "runtime": "local"}
    run_file = RunFile.of(fixed, "the run", catalog).under(table)
    return replace(run_file, table=run_file.table | {"model": networks.in_place_of(run_file.table["model"])})


def other_versions(invitation: Invitation) -> Iterator[str]:
    """What else is installed here is none of the server's business."""
    own = plugin_packages()
    for package, wanted in invitation.versions.items():
        if package not in own:
            yield f"it lacks the plugins of {package} {wanted}. Install them there."
        elif own[package] != wanted:
            yield f"it has {package} {own[package]}, and the server {wanted}. Install the same."


def _beyond_the_servers_say(table: dict[str, Any], keys: Iterable[str]) -> Iterator[str]:
    extra = table.keys() - {*keys}
    if extra := extra | table.get("task", {}).keys() & {"label_map"}:
        yield f"the server may not set {', '.join(sorted(extra))}."
    if table["dataset"]["name"] != "remote":
        yield "the server may not choose its data or filter its records."


def _unwelcome_plugins(run_file: RunFile, policy: Policy, points: Iterable[str]) -> Iterator[str]:
    for point in points:
        if point in run_file.unnamed:  # A default could change after this check.
            yield f"the run names no {point}."
        specs = run_file.table[point]
        for name in (spec["name"] for spec in (specs if isinstance(specs, list) else [specs])):
            if point == "model" and name in run_file.catalog.networks:
                continue  # The catalog holds only those that the policy approves.
            if name not in run_file.catalog.plugins[point]:
                yield f"it has no {point} '{name}' installed. Install it there, or choose another."
            elif name not in (allowed := policy.allowed(point)):
                yield (
                    f"its policy does not allow {point} '{name}'. Choose another, or ask the site to "
                    + (
                        f"add it to '{point}' under [allow] in {POLICY}."
                        if point in policy.allow
                        else f"add {point} = {json.dumps([*allowed, name])} under [allow] in {POLICY}."
                    )
                )


def _missing_extras(config: RunConfig) -> Iterator[str]:
    for plugin in config.plugins:
        try:
            check_installed([plugin])
        except EcgfedError:
            yield f"it lacks {', '.join(plugin.extras)}, which {plugin.title} needs. Install that there."
