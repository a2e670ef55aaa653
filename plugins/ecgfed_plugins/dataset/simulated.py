from collections.abc import Collection, Iterable
from typing import Literal, Self

from pydantic import Field

from ecgfed_core import Observer, RunConfig, stream
from ecgfed_core.contracts import ANNOTATIONS, STANDARD_LEADS, Capability, Dataset, Recording, Source, Unit
from ecgfed_plugins.dataset.aami import CLASSES

DIAGNOSES = ("Normal", "RBBB", "Brugada")
# Patients take both in turn. The lengths share no factor, so every hospital gets the same mix.
LABELS, HOSPITALS = (0, 1, 2, 0), ("north", "east", "south")
SECONDS = {"beats": 120.0, "diagnosis": 10.0}


class Simulated(Dataset):
    """Generated ECGs, of two leads with AAMI beat classes or twelve with a diagnosis; needs no network."""

    name = "simulated"
    simulated = True

    task: Literal["beats", "diagnosis"] = Field(
        "beats", description="Five classes of beat, or records that are Normal, RBBB or Brugada."
    )
    patients: int = Field(120, ge=1, le=100_000, description="One recording each.")
    seconds: float | None = Field(
        None,
        ge=2,
        le=86_400,
        description="Length of each recording; else 120 for beats and 10 for diagnosis.",
    )
    noise: float = Field(1.0, ge=0, le=100, description="Scales wander, muscle noise, hum and movement.")
    seed: int = Field(0, ge=0, description="The cohort's own, so that runs of any seed share patients.")

    def offers(self) -> Collection[Capability]:
        return {ANNOTATIONS}

    def settled(self, config: RunConfig) -> Self:
        return self.model_copy(update={"seconds": self._seconds()})

    def notes(self, config: RunConfig) -> Iterable[str]:
        real = "mitdb" if self.task == "beats" else "brugada_huca or ptbxl"
        way_out = f"For real ones, add --data {real}."
        yield "These ECGs are simulated and say nothing about real patients. " + way_out

    def unit(self) -> Unit:
        return "beat" if self.task == "beats" else "record"

    def classes(self) -> tuple[str, ...]:
        return CLASSES if self.task == "beats" else DIAGNOSES

    def default_leads(self) -> tuple[str, ...]:
        return ("II",) if self.task == "beats" else STANDARD_LEADS

    def sources(self, observer: Observer) -> list[Source]:
        sites = ("",) if self.task == "beats" else HOSPITALS
        names = (f"sim-{number:04d}" for number in range(self.patients))
        recipe = f"{self.task} {self.seed} {self._seconds()} {self.noise}"
        return [Source(name, name, recipe, sites[number % len(sites)]) for number, name in enumerate(names)]

    def read(self, source: Source) -> Recording:
        from ecgfed_plugins.dataset.synthesis import synthesise, synthesise_diagnosis

        rng = stream(self.seed, source.name)
        if self.task == "beats":
            return synthesise(rng, self._seconds(), noise=self.noise)
        label = LABELS[int(source.name.rpartition("-")[2]) % len(LABELS)]
        return synthesise_diagnosis(rng, label, self._seconds(), noise=self.noise)

    def _seconds(self) -> float:
        return self.seconds or SECONDS[self.task]
