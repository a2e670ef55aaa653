from collections.abc import Callable, Collection

import numpy as np
from pydantic import Field

from ecgfed_core import Observer, hookimpl
from ecgfed_core.contracts import ANNOTATIONS, Annotations, Capability, Dataset, Recording, Source

RATE = 360


class Starter(Dataset):
    """Made-up recordings of narrow and wide spikes."""

    name = "starter"
    simulated = True  # Remove this once it reads real recordings.

    patients: int = Field(40, ge=1, description="One recording each.")

    def offers(self) -> Collection[Capability]:
        return {ANNOTATIONS}

    def classes(self) -> tuple[str, ...]:
        return ("narrow", "wide")

    def default_leads(self) -> tuple[str, ...]:
        return ("II",)

    def sources(self, observer: Observer) -> list[Source]:
        # For a file, the fingerprint would be `ecgfed_core.file_digest(path)`.
        return [Source(str(number), f"patient-{number}", fingerprint="") for number in range(self.patients)]

    def read(self, source: Source) -> Recording:
        rng, time = np.random.default_rng(int(source.name)), np.arange(30 * RATE)
        peaks = np.arange(RATE, len(time) - RATE, 300)
        labels = rng.integers(2, size=len(peaks))
        millivolts = np.exp(-(((time - peaks[:, None]) / (6 + 12 * labels[:, None])) ** 2)).sum(0)
        millivolts += rng.normal(0, 0.02, len(time))
        return Recording(millivolts[None].astype(np.float32), RATE, ("II",), Annotations(peaks, labels))


@hookimpl
def register_datasets(register: Callable[[type[Dataset]], None]) -> None:
    register(Starter)
