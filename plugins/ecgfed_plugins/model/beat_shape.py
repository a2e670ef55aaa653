from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from ecgfed_core import RunConfig
from ecgfed_core.contracts import Model, Shape, lead_name

if TYPE_CHECKING:
    from torch import nn


class BeatShape(Model):
    """For a rare pattern in whole records: clinical measures and the beat's shape, under one linear layer."""

    name = "beat_shape"

    focus: list[str] | None = Field(
        None, min_length=1, description="The leads whose shape is read; else all of the run's."
    )
    fields: list[str] = Field([], description="Numbers to read beside the signal, such as age and sex.")

    @field_validator("focus")
    @classmethod
    def _standard_names(cls, leads: list[str] | None) -> list[str] | None:
        return leads and list(dict.fromkeys(map(lead_name, leads)))

    def inputs(self) -> tuple[str, ...]:
        return ("signal", *self.fields)

    def problems(self, config: RunConfig) -> Iterable[str]:
        if config.task.shape(config).example == "beat":
            yield 'it reads whole records, and this run cuts beats. Set task.examples = "records".'
        if absent := [lead for lead in self.focus or () if lead not in config.lead_names]:
            yield (
                f"focus: the run does not read {', '.join(absent)}. "
                f"Add that to leads, or choose model.focus from {', '.join(config.lead_names)}."
            )

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.beat_shape import BeatShapeNetwork

        return BeatShapeNetwork(shape, self.focus or shape.leads, self.fields)
