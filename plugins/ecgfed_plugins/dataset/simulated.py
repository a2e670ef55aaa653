from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field

from ecgfed_core import Observer, RunConfig, stream
from ecgfed_core.contracts import ANNOTATIONS, STANDARD_LEADS, Capability, Dataset, Recording, Source, Unit
from ecgfed_plugins.dataset.aami import CLASSES

DIAGNOSES = ("Normal", "RBBB", "Brugada")
# Patients take both in turn. The lengths share no factor, so every hospital gets the same mix.
LABELS, HOSPITALS = (0, 1, 2, 0), ("north", "east", "south")
SECONDS = {"beats": 120.0, "diagnosis": 10.0, "multilabel": 10.0}
PREVALENCES = {
    "north": {"AF": 0.10, "SB": 0.30, "STach": 0.10, "IAVB": 0.25, "RBBB": 0.12, "LAD": 0.30},
    "east": {"AF": 0.28, "SB": 0.10, "STach": 0.22, "IAVB": 0.15, "RBBB": 0.18, "LAD": 0.15},
    "south": {"AF": 0.15, "SB": 0.18, "STach": 0.15, "IAVB": 0.18, "RBBB": 0.35, "LAD": 0.25},
}
UNRECORDED = {"south": ("LAD",)}
# So that each hospital has cases of each label among its validation patients.
MULTILABEL_PATIENTS = 600


class Simulated(Dataset):
    """Generated ECGs, of two leads with AAMI beat classes or twelve with diagnoses; needs no network."""

    name = "simulated"
    simulated = True

    task: Literal["beats", "diagnosis", "multilabel"] = Field(
        "beats",
        description="Five classes of beat; records that are Normal, RBBB or Brugada; or records with several "
        "labels, an age and a sex, which is the default unless the run learns one class for each.",
    )
    patients: int = Field(
        120, ge=1, le=100_000, description="One recording each; for multilabel, 600 by default."
    )
    seconds: float | None = Field(
        None,
        ge=2,
        le=86_400,
        description="Length of each recording; else 120 for beats and 10 for records.",
    )
    noise: float = Field(1.0, ge=0, le=100, description="Scales wander, muscle noise, hum and movement.")
    seed: int = Field(0, ge=0, description="The cohort's own, so that runs of any seed share patients.")

    def offers(self) -> Collection[Capability]:
        return {ANNOTATIONS}

    def settled(self, config: RunConfig) -> Self:
        chosen: dict[str, Any] = {}
        if "task" not in self.model_fields_set and config.task.targets != "class":
            chosen["task"] = "multilabel"
        task = chosen.get("task", self.task)
        if task == "multilabel" and "patients" not in self.model_fields_set:
            chosen["patients"] = MULTILABEL_PATIENTS
        return self.model_copy(update=chosen | {"seconds": self.seconds or SECONDS[task]})

    def problems(self, config: RunConfig) -> Iterable[str]:
        if self.task == "multilabel" and config.task.targets == "class":
            yield 'its records have several labels. Set task = "multilabel", or dataset.task = "diagnosis".'

    def notes(self, config: RunConfig) -> Iterable[str]:
        real = {"beats": "mitdb", "diagnosis": "brugada_huca or ptbxl", "multilabel": "challenge2021"}[
            self.task
        ]
        way_out = f"For real ones, add --data {real}."
        yield "These ECGs are simulated and say nothing about real patients. " + way_out

    def unit(self) -> Unit:
        return "beat" if self.task == "beats" else "record"

    def classes(self) -> tuple[str, ...]:
        if self.task == "multilabel":
            return tuple(PREVALENCES["north"])
        return CLASSES if self.task == "beats" else DIAGNOSES

    def default_leads(self) -> tuple[str, ...]:
        return ("II",) if self.task == "beats" else STANDARD_LEADS

    def sources(self, observer: Observer) -> list[Source]:
        sites = ("",) if self.task == "beats" else HOSPITALS
        names = (f"sim-{number:04d}" for number in range(self.patients))
        recipe = f"{self.task} {self.seed} {self._seconds()} {self.noise}"
        return [Source(name, name, recipe, sites[number % len(sites)]) for number, name in enumerate(names)]

    def read(self, source: Source) -> Recording:
        from ecgfed_plugins.dataset.synthesis import synthesise, synthesise_diagnosis, synthesise_findings

        rng = stream(self.seed, source.name)
        if self.task == "beats":
            return synthesise(rng, self._seconds(), noise=self.noise)
        number = int(source.name.rpartition("-")[2])
        if self.task == "multilabel":
            site = HOSPITALS[number % len(HOSPITALS)]
            drawn = synthesise_findings(rng, PREVALENCES[site], self._seconds(), noise=self.noise)
            return replace(
                drawn, findings={**(drawn.findings or {}), **dict.fromkeys(UNRECORDED.get(site, ()))}
            )
        label = LABELS[number % len(LABELS)]
        return synthesise_diagnosis(rng, label, self._seconds(), noise=self.noise)

    def _seconds(self) -> float:
        return self.seconds or SECONDS[self.task]
