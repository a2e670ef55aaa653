from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import sqrt
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ecgfed_core import RunConfig
from ecgfed_core.contracts import (
    BATCH_STATISTICS,
    EXACT_COUNTS,
    WHOLE_RECORD,
    Capability,
    Codec,
    Guard,
    Outlook,
    Plan,
    Privacy,
    PrivacyUnit,
    Promise,
    SharedNoise,
)
from ecgfed_plugins.privacy.recipes import model_for, with_shared_noise

if TYPE_CHECKING:
    from torch import nn


class Opacus(Privacy):
    """DP-SGD with one budget for the whole run, accounted at each site (Abadi et al., 2016)."""

    name = "opacus"
    extras: ClassVar[Mapping[str, str]] = {"opacus": "dp"}

    epsilon: float = Field(1.0, ge=0.05, le=1000, description="For the whole run, per unit.")
    delta: float = Field(1e-5, ge=1e-12, le=0.1, description="Keep it below one over the number of units.")
    unit: PrivacyUnit = Field("patient", description="What is protected; batch_size counts it.")
    # Far below this, squares underflow in fp32 and a gradient would pass unclipped.
    clip: float = Field(1.0, ge=1e-9, description="The largest norm of one unit's gradient.")
    beats_per_patient: int = Field(
        16, ge=1, le=1024, description="Drawn for each patient's or record's gradient."
    )
    noise_multiplier: float | None = Field(
        None, ge=0.1, le=1000, description="Use this noise, and stop when epsilon is spent; else calibrated."
    )
    noise: Literal["local", "shared"] = Field(
        "local",
        description="shared: each site adds a part of the noise, and trusts the others to add theirs.",
    )
    dropouts: int = Field(1, ge=0, description="Shared noise: the sites that a round can do without.")
    colluding: int = Field(1, ge=1, description="Shared noise: the sites that may pool what they know.")
    repeatable_noise: bool = Field(False, description="Draw noise from the seed. This voids the guarantee.")

    def rules_out(self) -> Collection[Capability]:
        return {BATCH_STATISTICS, EXACT_COUNTS} | ({WHOLE_RECORD} if self.unit == "beat" else set())

    def problems(self, config: RunConfig) -> Iterable[str]:
        if self.unit != "beat" and config.split.by == "beat":
            yield (
                f"a split by beat spreads a {self.unit} over sites and held-out sets, so it cannot protect "
                f'{self.unit}s. Set split.by = "patient", or privacy.unit = "beat".'
            )
        elif self.unit == "patient" and not config.dataset.names_patients():
            yield (
                f"{config.dataset.title} does not say whose each record is, so no epsilon per patient can be "
                'promised. Set privacy.unit = "record", name the patients (in a manifest, or as '
                "CLASS/PATIENT/FILE), or set dataset.one_record_per_patient = true if that is so."
            )
        if config.split.folds and config.split.fold is None:
            yield 'each fold would spend the budget again. Set split.folds = "none".'
        shared = self.shared_noise(sites := config.partitioner.site_count() or 1)
        if shared and (drawn := config.aggregator.how_many(sites)) < shared.fewest_sites <= sites:
            yield (
                f"shared noise takes {shared.fewest_sites} sites in each round, and a round here has "
                f"{drawn}. Raise aggregator.fraction or privacy.dropouts."
            )

    def notes(self, config: RunConfig) -> Iterable[str]:
        if self.repeatable_noise:
            yield "The noise follows from the seed, so this run carries NO privacy guarantee."
        elif self.unit == "beat":
            yield "An epsilon per beat does not protect a patient, who has many beats."
        elif self.unit == "record":
            yield "An epsilon per record protects a patient with several records that many times less."
        if self.unit == "patient" and any(
            getattr(own, "one_record_per_patient", False) for own in config.dataset.members()
        ):
            yield (
                "Each record that names no patient is taken to be another person's. "
                "Someone with several is protected that many times less."
            )
        if self.noise == "shared":
            yield (
                "The noise is shared. Epsilon holds if the server adds what it is sent and colludes with no "
                f"site, and all but {self.colluding} of the sites add their part and keep it to themselves."
            )
        if config.partitioner.site_count() != 1:
            yield (
                "Epsilon holds for each site's data. A patient of two hospitals is covered once by each, "
                "so their epsilons and deltas add."
            )
        if config.init_from:
            yield "Epsilon does not cover the data that the initial model was trained on."

    def promise(self) -> Promise:
        return Promise(
            epsilon=self.epsilon,
            delta=self.delta,
            unit=self.unit,
            guaranteed=not self.repeatable_noise,
            trusts_other_sites=self.noise == "shared",
        )

    def recipe(self, config: RunConfig, given: Collection[str]) -> Mapping[str, Any]:
        recipe = model_for(config, given, self.unit)
        return with_shared_noise(recipe, config, given) if self.noise == "shared" else recipe

    def shared_noise(self, sites: int) -> SharedNoise | None:
        """A site that trains alone, as for a baseline, adds all of the noise."""
        if self.noise == "local" or sites == 1:
            return None
        return SharedNoise(max(sites - self.dropouts, Codec.fewest_sites), self.clip)

    def cost(self, state: dict[str, Any]) -> Promise:
        from ecgfed_plugins.privacy.account import Account

        epsilon, delta = Account(state, self.epsilon, self.delta).cost()
        return self.promise().model_copy(update={"epsilon": epsilon, "delta": delta})

    def doubts(self, sizes: Sequence[int]) -> Iterable[str]:
        yield "The sites' training sizes and class counts carry noise."

    def forecast(self, config: RunConfig, outlook: Outlook) -> Iterable[str]:
        from ecgfed_plugins.privacy.forecast import too_few

        sites = len(outlook.sizes)
        noise = self.release_noise() * sqrt(sites / self._sharers(sites))
        return too_few(config, outlook, noise, self.promise())

    def network_problems(self, network: nn.Module, sizes: Sequence[Sequence[int]]) -> Iterable[str]:
        from ecgfed_plugins.privacy.suitability import problems_of

        return problems_of(network, sizes)

    def release(self, total: NDArray[np.float64], purpose: str) -> NDArray[np.float64]:
        from ecgfed_plugins.privacy.entropy import Entropy

        entropy = Entropy.fresh(purpose if self.repeatable_noise else None)
        noised = total + self.release_noise() * entropy.exact_normal(total.size).reshape(total.shape)
        # The last digits of a float can tell which sum the noise was added to.
        return noised.round(3)

    def release_noise(self) -> float:
        from ecgfed_plugins.privacy.accounting import noise_for

        return noise_for(self.epsilon, 1.0, 1, self.delta)

    def guard(self, plan: Plan, state: dict[str, Any]) -> Guard:
        from ecgfed_plugins.privacy.dp_sgd import DpSgd

        options = self.model_dump(include=set(Opacus.model_fields) - {"noise", "dropouts", "colluding"})
        return DpSgd(plan, state, **options, sharers=self._sharers(plan.sites))

    def _sharers(self, sites: int) -> int:
        """The fewest sites in a sum whose noise stays secret. A unit's own site is one of them."""
        shared = self.shared_noise(sites)
        return max(1, shared.fewest_sites - self.colluding) if shared else 1
