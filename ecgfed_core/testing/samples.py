"""Small, seeded data for the suites: spikes whose sign and width tell the class."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecgfed_core.config.catalog import Catalog
from ecgfed_core.config.run_config import RunConfig
from ecgfed_core.config.runfile import RunFile
from ecgfed_core.contracts import Input, Model, Shape
from ecgfed_core.data.cohort import Cohort, KeptRecord, write_cohort
from ecgfed_core.data.recording import Annotations, Recording, Source

RATE = 360.0


@cache
def sample_config() -> RunConfig:
    window = {"name": "annotation", "before": 40, "after": 80}
    run = {"classes": ["a", "b", "c"], "leads": ["II", "V1"], "filter": "none", "segmenter": window}
    return RunFile.of(run, "the samples", Catalog()).assemble()


SHAPE = sample_config().shape


class _Asking(Model):
    name = "asking"

    names: list[str]

    def inputs(self) -> tuple[str, ...]:
        return tuple(self.names)

    def build(self, shape: Shape) -> nn.Module:
        raise AssertionError("only its inputs may be asked for")


def asking_for(config: RunConfig, inputs: Sequence[Input]) -> RunConfig:
    return config.model_copy(update={"model": _Asking(names=list(inputs))})


def sample_shape(model: Model, task: str | dict[str, Any] | None) -> Shape:
    """That of short beats of two leads or, given a task, that which it has on simulated patients."""
    config = sample_config() if task is None else RunFile.of({"task": task}, "task", Catalog()).assemble()
    return config.model_copy(update={"model": model}).shape


def sample_recording(seed: int = 0, seconds: float = 20) -> Recording:
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * RATE))
    peaks = np.cumsum(rng.integers(260, 320, round(2 * seconds)))
    peaks = peaks[peaks < len(time)]
    labels = rng.choice(3, len(peaks), p=[0.6, 0.25, 0.15])
    heights, widths = np.array([1.2, -1.2, 1.2])[labels, None], np.array([4, 4, 9])[labels, None]
    trace = (heights * np.exp(-0.5 * ((time - peaks[:, None]) / widths) ** 2)).sum(0)
    signal = np.stack([trace, -0.5 * trace]) + rng.normal(0, 0.01, (2, len(time)))
    return Recording(
        signal.astype(np.float32),
        RATE,
        tuple(SHAPE.leads),
        Annotations(peaks, labels),
        classes=tuple(SHAPE.classes),
    )


def sample_cohort(folder: Path, patients: int = 30, hospitals: int = 1) -> Cohort:
    """Two records for each patient, cut by the default task."""
    config, kept = sample_config(), []
    for number in range(2 * patients):
        examples = config.task.examples(sample_recording(number, seconds=8), config, labelled=True)
        source = Source(
            f"record-{number}", f"patient-{number // 2}", "", f"hospital-{number // 2 % hospitals}"
        )
        kept.append(KeptRecord(source, examples, source.name))
    write_cohort(folder, SHAPE, kept, fingerprint="", notes=[])
    return Cohort.open(folder)


def sample_inputs(names: Sequence[Input], batch: int, shape: Shape = SHAPE) -> list[Tensor]:
    generator = torch.Generator().manual_seed(batch)
    return [
        torch.rand(batch, *shape.size_of(name), generator=generator)
        + (-0.5 if len(shape.size_of(name)) > 1 else 0.4)
        for name in names
    ]
