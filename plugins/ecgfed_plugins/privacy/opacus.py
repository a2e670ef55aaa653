from collections.abc import Collection, Iterable, Mapping, Sequence
from math import sqrt
from typing import Any, ClassVar

from pydantic import Field

from ecgfed_core import RunConfig
from ecgfed_core.contracts import (
    BATCH_STATISTICS,
    EXACT_COUNTS,
    WHOLE_RECORD,
    Capability,
    Guard,
    Plan,
    Privacy,
    PrivacyUnit,
    Promise,
)

# Noise falls with epsilon times the number of units, and sites' noises add in quadrature.
# Below this much of that product, spectral_mlp does little better than chance on simulated patients.
LEAST_SIGNAL = 300
# Of epsilon, for a site's size and class counts. Beats are so many that they bear more noise.
COUNTS_SHARE = {"patient": 0.05, "record": 0.05, "beat": 0.03}


class Opacus(Privacy):
    """DP-SGD with one budget for the whole run, accounted at each site by Opacus (Abadi et al., 2016)."""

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

    def notes(self, config: RunConfig) -> Iterable[str]:
        if self.repeatable_noise:
            yield "The noise follows from the seed, so this run carries NO privacy guarantee."
        elif self.unit == "beat":
            yield "An epsilon per beat does not protect a patient, who has many beats."
        elif self.unit == "record":
            yield "An epsilon per record protects a patient with several records that many times less."
        if config.partitioner.site_count() != 1:
            yield (
                "Epsilon holds for each site's data. A patient of two hospitals is covered once by each, "
                "so their epsilons and deltas add."
            )
        if config.init_from:
            yield "Epsilon does not cover the data that the initial model was trained on."

    def promise(self) -> Promise:
        guaranteed = not self.repeatable_noise
        return Promise(epsilon=self.epsilon, delta=self.delta, unit=self.unit, guaranteed=guaranteed)

    def cost(self, state: dict[str, Any]) -> Promise:
        from ecgfed_plugins.privacy.account import Account

        epsilon, delta = Account(state, self.epsilon, self.delta).cost()
        return self.promise().model_copy(update={"epsilon": epsilon, "delta": delta})

    def doubts(self, sizes: Sequence[int]) -> Iterable[str]:
        if sum(sizes) * self.epsilon / sqrt(len(sizes)) < LEAST_SIGNAL:
            needed = LEAST_SIGNAL * sqrt(len(sizes)) / self.epsilon
            yield (
                f"The training {self.unit}s ({sum(sizes)}, counted with noise) are too few to learn much at "
                f"epsilon {self.epsilon:g} per {self.unit}: it takes about {needed:.0f}. "
                "Add data, use fewer sites or raise epsilon."
            )
        yield "The sites' training sizes and class counts carry noise."

    def guard(self, plan: Plan, state: dict[str, Any]) -> Guard:
        from ecgfed_plugins.privacy.dp_sgd import DpSgd

        return DpSgd(plan, state, COUNTS_SHARE[self.unit] * self.epsilon, **self.model_dump())
