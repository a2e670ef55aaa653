from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core import RunConfig
from ecgfed_core.contracts import MEASURES, Capability, Model, Shape

if TYPE_CHECKING:
    from torch import nn


class Measures(Model):
    """For whole records under differential privacy: fixed clinical measures, under one linear layer."""

    name = "measures"

    fields: list[str] = Field([], description="Numbers to read beside the signal, such as age and sex.")

    def inputs(self) -> tuple[str, ...]:
        return ("signal", *self.fields)

    def offers(self) -> Collection[Capability]:
        return {MEASURES}

    def problems(self, config: RunConfig) -> Iterable[str]:
        if config.task.shape(config).example == "beat":
            yield 'it reads whole records, and this run cuts beats. Set task.examples = "records".'

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.measures import MeasuresNetwork

        return MeasuresNetwork(shape, self.fields)
