from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import Field, ValidationError

from ecgfed_core.contracts import Checkup, Health, Standing, Suspension
from ecgfed_plugins.suspension.content import kurtosis, likeness
from ecgfed_plugins.suspension.evidence import Evidence
from ecgfed_plugins.suspension.probe import choose_probes
from ecgfed_plugins.suspension.rules import Limits, Record, review

if TYPE_CHECKING:
    from torch import nn

# Where the global model has this much skill, that of the site's own could change no verdict on it.
BEYOND_DOUBT = 0.8
EXAMPLES_FOR_KURTOSIS = 40


class SkillRule(Suspension):
    """Suspends a site whose signals tell a model nothing about its labels, while its peers' do."""

    name = "skill"

    jump: float = Field(2.0, gt=1, description="The growth of a site's loss in one round that is a jump.")
    patience: int = Field(3, ge=1, description="Abnormal rounds running that suspend a site.")
    skill: float = Field(0.35, gt=0, lt=1, description="Abnormal is under this share of its peers' skill.")

    def measure(self, checkup: Checkup, network: nn.Module) -> Health | None:
        probe = choose_probes(checkup).for_global_model
        if not (probe and (measured := probe.measure(network))):
            return None
        loss, (skill, error, contrasts) = measured
        evidence = Evidence(
            loss=loss,
            skill=skill,
            error=error,
            contrasts=dict(contrasts),
            private=checkup.train is None,
            kurtosis=kurtosis(checkup.cohort.inputs["signal"][probe.rows[:EXAMPLES_FOR_KURTOSIS]]),
            likeness=likeness(checkup),
        )
        return Health(**evidence.model_dump())

    def measure_again(self, checkup: Checkup, network: nn.Module, health: Health) -> Health:
        probe = health.skill < max(BEYOND_DOUBT, self.skill) and choose_probes(checkup).for_own_model
        if not (probe and (measured := probe.measure(network))):
            return health
        skill, error, contrasts = measured[1]
        local = {"local_skill": skill, "local_error": error, "local_contrasts": contrasts}
        return Health(**Evidence.model_validate(dict(health) | local).model_dump())

    def review(self, standings: Mapping[str, Standing], health: Mapping[str, Health]) -> dict[str, Standing]:
        evidence = {}
        for site, own in health.items():
            with suppress(ValidationError):  # A site that sends nonsense is judged as one that sent nothing.
                evidence[site] = Evidence(**dict(own))
        records = {site: Record(**dict(own)) for site, own in standings.items()}
        reviewed = review(records, evidence, Limits(self.jump, self.patience, self.skill))
        return {site: Standing(**own.model_dump()) for site, own in reviewed.items()}
