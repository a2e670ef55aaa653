from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ecgfed_core import RunConfig
from ecgfed_core.contracts import MEASURES, Capability, Model, Shape
from ecgfed_plugins.shared.few_large_steps import few_large_steps

if TYPE_CHECKING:
    from torch import nn

# A model that has been trained before needs only a nudge, and longer steps would add noise to it.
FINE_TUNING = 0.3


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

    def recipe(self, config: RunConfig, given: Collection[str]) -> Mapping[str, Any]:
        return few_large_steps(config, given, FINE_TUNING if config.init_from else 1.0)

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.measures import MeasuresNetwork

        return MeasuresNetwork(shape, self.fields)
