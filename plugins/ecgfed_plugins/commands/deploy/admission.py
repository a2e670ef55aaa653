"""From an invitation to a run that the site is willing to train, or to a refusal."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ecgfed_core import Catalog, EcgfedError, RunConfig, check_installed
from ecgfed_core.config.validation import validate
from ecgfed_plugins.commands.deploy.policy import Policy
from ecgfed_plugins.commands.deploy.protocol import SENT_KEYS, Invitation, RefusalError, plugin_packages
from ecgfed_plugins.commands.deploy.rules import SITE_POINTS, unsafe


def refuse_for(reasons: Iterable[str]) -> None:
    if listed := list(reasons):
        raise RefusalError(" And ".join(listed))


def admit(invitation: Invitation, policy: Policy, catalog: Catalog) -> RunConfig:
    """Names are checked before any plugin sees an option, and nothing here touches a file."""
    refuse_for(_other_versions(invitation))
    table = json.loads(invitation.run)
    refuse_for(_beyond_the_servers_say(table))
    refuse_for(_unwelcome_plugins(table, policy, catalog))
    config = validate(table | {"partitioner": "by_site", "runtime": "local"}, catalog, "the run")
    refuse_for([*unsafe(config), *policy.objections(config), *_missing_extras(config)])
    return config


def _other_versions(invitation: Invitation) -> Iterator[str]:
    """What else is installed here is none of the server's business."""
    own = plugin_packages()
    for package, wanted in invitation.versions.items():
        if package not in own:
            yield f"it lacks the plugins of {package} {wanted}. Install them there."
        elif own[package] != wanted:
            yield f"it has {package} {own[package]}, and the server {wanted}. Install the same."


def _beyond_the_servers_say(table: dict[str, Any]) -> Iterator[str]:
    if extra := sorted(table.keys() - set(SENT_KEYS)):
        yield f"the server may not set {', '.join(extra)}."
    if table["dataset"]["name"] != "remote":
        yield "the server may not choose its data or filter its records."


def _unwelcome_plugins(table: dict[str, Any], policy: Policy, catalog: Catalog) -> Iterator[str]:
    for point in SITE_POINTS:
        for name in (spec["name"] for spec in (table[point] if point == "transport" else [table[point]])):
            if name not in catalog.plugins[point]:
                yield f"it has no {point} '{name}' installed. Install it there, or choose another."
            elif name not in policy.allow.get(point, ()):
                yield f"its policy does not allow {point} '{name}'. Ask the site, or choose another."


def _missing_extras(config: RunConfig) -> Iterator[str]:
    for plugin in config.plugins:
        try:
            check_installed([plugin])
        except EcgfedError:
            yield f"it lacks {', '.join(plugin.extras)}, which {plugin.title} needs. Install that there."
