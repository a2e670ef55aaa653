"""How to train one linear layer: a few steps on all records, with momentum, and the last ones averaged."""

from collections.abc import Collection
from typing import Any, NamedTuple

from ecgfed_core import RunConfig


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


def few_large_steps(config: RunConfig, given: Collection[str], scale: float) -> dict[str, Any]:
    """Its steps follow the noise, so this recipe serves any epsilon, or none. `scale` shortens them."""
    if not (own := TRAINING.get(config.task.targets)):
        return {}
    plain = "train.optimizer" not in given or config.train.optimizer == "sgd"
    rate = own.learning_rate if plain else ADAPTIVE_RATE
    step = (
        {}
        if {"train.learning_rate", "train.schedule"} & {*given}
        else {"step_size": round(scale * own.step_size, 6)}
    )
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
