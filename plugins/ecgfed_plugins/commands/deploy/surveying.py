"""`ecgfed survey` as one call: of a federation's sites, or of data on this machine."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecgfed_core import Catalog, EcgfedError, Observer
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.asking import ask_sites, terms_from
from ecgfed_plugins.commands.deploy.log import logging_to
from ecgfed_plugins.commands.deploy.policy import POLICY, Policy, default_policy
from ecgfed_plugins.commands.deploy.survey import Survey
from ecgfed_plugins.commands.deploy.survey_result import SurveyResult
from ecgfed_plugins.shared.keys.kit import Kit
from ecgfed_plugins.shared.keys.roster import ROSTER, read_document


def survey_sites(kit: Path, overrides: Mapping[str, Any], wait: float, fresh: bool = False) -> SurveyResult:
    if (kit / POLICY).exists():
        raise EcgfedError(f"{kit} is a site's kit. Add --data PATH to see what it would tell.")
    own, terms = Kit.open(kit, of_server=True), terms_from(overrides, Catalog())
    with logging_to(kit) as log:
        request = protocol.SurveyRequest(fresh=fresh)
        return SurveyResult(*ask_sites(own, terms, wait, protocol.SURVEY, request, Survey, log))


def survey_data(
    data: str, kit: Path | None, overrides: Mapping[str, Any], observer: Observer
) -> SurveyResult:
    """What would leave, under the kit's policy or else a new site's. Nothing is sent, stored or charged.

    Without a kit, data that names several sites is shown site by site.
    """
    from ecgfed_plugins.commands.deploy.own_data import OwnData
    from ecgfed_plugins.commands.deploy.surveyor import Surveyor

    if kit and (kit / ROSTER).exists() and not (kit / POLICY).exists():
        raise EcgfedError(f"{kit} has no {POLICY}. With --data, give a site's kit or none.")
    name, catalog = Kit.open(kit, of_server=False).party if kit else Path(data).absolute().name, Catalog()
    policy = read_document(Policy, kit / POLICY) if kit else Policy(**tomllib.loads(default_policy()))
    policy.check_installed(catalog, (kit or Path()) / POLICY)
    for objection in policy.objections_to_survey():
        return SurveyResult({}, {name: objection})
    surveyor = Surveyor(policy, OwnData.check(data, overrides, policy, catalog, observer), kit)
    contents = surveyor.contents()
    if stored := surveyor.stored(contents):
        observer.note(f"This is the answer of {stored.date}, which the site would send again.")
        return SurveyResult({name: stored}, {})
    if surveyor.cost:
        observer.note("This is a sample, for your eyes only. The real answer will have other noise.")
    parts = {name: contents.records} if kit else {}
    for record_name, record in {} if kit else contents.records.items():
        parts.setdefault(record.site or name, {})[record_name] = record
    return SurveyResult(
        {site: surveyor.draw(contents._replace(records=parts[site])) for site in sorted(parts)}, {}
    )
