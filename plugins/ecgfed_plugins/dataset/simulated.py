from collections.abc import Collection, Iterable

from pydantic import Field

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import ANNOTATIONS, Capability, Dataset
from ecgfed_core.data.recording import Recording, Source
from ecgfed_core.observer import Observer
from ecgfed_core.seeds import stream
from ecgfed_plugins.dataset.aami import CLASSES


class Simulated(Dataset):
    """Generated two-lead ECGs with the five AAMI beat classes; needs no network."""

    name = "simulated"
    simulated = True

    patients: int = Field(120, ge=1, le=100_000, description="One recording each.")
    seconds: float = Field(120.0, ge=2, le=86_400, description="Length of each recording.")
    noise: float = Field(1.0, ge=0, le=100, description="Scales wander, muscle noise, hum and movement.")
    seed: int = Field(0, ge=0, description="The cohort's own, so that runs of any seed share patients.")

    def offers(self) -> Collection[Capability]:
        return {ANNOTATIONS}

    def notes(self, config: RunConfig) -> Iterable[str]:
        yield "These ECGs are simulated and say nothing about real patients. For real ones, add --data mitdb."

    def classes(self) -> tuple[str, ...]:
        return CLASSES

    def default_leads(self) -> tuple[str, ...]:
        return ("II",)

    def sources(self, observer: Observer) -> list[Source]:
        names = (f"sim-{number:04d}" for number in range(self.patients))
        return [Source(name, patient=name, fingerprint="") for name in names]

    def read(self, source: Source) -> Recording:
        from ecgfed_plugins.dataset.synthesis import synthesise

        return synthesise(stream(self.seed, source.name), self.seconds, noise=self.noise)
