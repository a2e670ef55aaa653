from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from ecgfed_core import RunConfig
from ecgfed_core.contracts import MEASURES, Capability, Model, Shape

if TYPE_CHECKING:
    from torch import nn


class Training(NamedTuple):
    """`clip` suits the size of that loss's gradients. `learning_rate` serves where `step_size` cannot."""

    loss: dict[str, Any]
    clip: float
    step_size: float
    learning_rate: float


# By the task's kind of target.
TRAINING = {
    "labels": Training({"name": "bce", "power": 1.0}, 0.2, 0.05, 5.0),
    "class": Training({"name": "balanced_ce"}, 1.3, 0.035, 1.0),
    "number": Training({"name": "huber"}, 1.0, 0.02, 0.3),
}
# For optimizers that scale their own steps, as Adam does.
ADAPTIVE_RATE = 0.05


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
        """A few steps on all records. Their size follows the noise, so this serves any epsilon, or none."""
        if not (own := TRAINING.get(config.task.targets)):
            return {}
        plain = "train.optimizer" not in given or config.train.optimizer == "sgd"
        rate = own.learning_rate if plain else ADAPTIVE_RATE
        step = {} if {"train.learning_rate", "train.schedule"} & {*given} else {"step_size": own.step_size}
        recipe: dict[str, Any] = {
            "rounds": 20,
            "average_last": 0.25,
            "loss": own.loss,
            "aggregator": {"name": "fedavgm", "momentum": 0.7, **step},
            "train": {"batch_size": "all", "optimizer": "sgd", "momentum": 0.0, "learning_rate": rate},
        }
        if config.privacy.promise():
            # One noisy step says too little about a site's data to suspend it.
            recipe["suspension"] = {"enabled": False}
        if "clip" in type(config.privacy).model_fields:
            recipe["privacy"] = {"clip": own.clip}
        return recipe

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.measures import MeasuresNetwork

        return MeasuresNetwork(shape, self.fields)
