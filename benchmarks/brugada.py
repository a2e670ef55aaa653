"""The `brugada` run over three seeds, and with its labels shuffled among the records as a control.

python -m benchmarks.brugada
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ecgfed_core import hookimpl, run
from ecgfed_core.contracts import Dataset
from ecgfed_core.data.recording import Recording, Source
from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset.brugada_huca import BrugadaHuca


class Shuffled(BrugadaHuca):
    """Each record with the label of another, which stands in for its site."""

    name = "shuffled"

    def sources(self, observer: Observer) -> list[Source]:
        sources, read = super().sources(observer), super().read
        labels = np.random.default_rng(0).permutation([read(source).label for source in sources])
        return [replace(source, site=str(label)) for source, label in zip(sources, labels, strict=True)]

    def read(self, source: Source) -> Recording:
        return replace(super().read(source), label=int(source.site))


@hookimpl
def register_datasets(register: Callable[[type[Dataset]], None]) -> None:
    register(Shuffled)


if __name__ == "__main__":
    for data, seed in [("brugada_huca", 0), ("brugada_huca", 1), ("brugada_huca", 2), ("shuffled", 0)]:
        with tempfile.TemporaryDirectory() as out:
            options = {
                "overrides": {"seed": seed},
                "plugins": [sys.modules[__name__]],
                "observer": Observer(),
            }
            metrics = run("brugada", data=data, out=out, **options).metrics
        test = metrics["test"]
        row, (low, high) = test["per_class"]["Brugada"], test["intervals"]["per_class"]["Brugada"]["auroc"]
        print(
            f"{data}, seed {seed}: AUROC {row['auroc']:.3f} ({low:.3f} to {high:.3f}), recall "
            f"{row['recall']:.3f}, specificity {row['specificity']:.3f}, {metrics['seconds']:.0f} s",
            flush=True,
        )
