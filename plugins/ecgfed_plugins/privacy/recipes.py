"""What a private run gets where it leaves the choice open. Few trained weights gather little noise."""

from collections.abc import Collection
from typing import Any

from ecgfed_core import RunConfig
from ecgfed_core.contracts import MEASURES, PrivacyUnit
from ecgfed_plugins.shared.few_large_steps import few_large_steps

# That model brings its own training settings.
FOR_RECORDS = {"task": {"examples": "records"}, "model": "measures"}
_SPECTRAL = {"momentum": 0.0, "schedule": "exponential"}
FOR_SINGLE_BEATS = {
    "rounds": 30,
    "model": {"name": "spectral_mlp", "coefficients": 48, "hidden": 64},
    "loss": {"name": "weighted_ce", "power": 0.3},
    "prior_correction": 0.8,
    "train": _SPECTRAL | {"epochs": 3, "batch_size": 512, "learning_rate": 0.06, "decay": 0.93},
}
FOR_PATIENTS_BEATS = {
    "rounds": 20,
    "model": {"name": "spectral_mlp", "coefficients": 32, "hidden": 32},
    "loss": {"name": "weighted_ce", "power": 0.5},
    "privacy": {"clip": 0.2},
    "prior_correction": 0.5,
    "train": _SPECTRAL | {"epochs": 4, "batch_size": 64, "learning_rate": 0.04, "decay": 0.92},
}
# The head of a trained network reads more and larger features than `measures` has, so its steps are shorter.
HEAD_ALONE = 0.04
SHARED_STEP = 0.03


def model_for(config: RunConfig, given: Collection[str], unit: PrivacyUnit) -> dict[str, Any]:
    """A model with its settings, unless the run has a word to say on its model."""
    tables, options = {key.partition(".")[0] for key in given}, config.task.table()
    if "model" in tables or "examples" not in options:
        head_alone = config.freeze is True and MEASURES not in config.model.offers()
        return few_large_steps(config, given, HEAD_ALONE) if head_alone else {}
    beats_chosen = options["examples"] == "beats" and ("task.examples" in given or "segmenter" in tables)
    if options["examples"] == "records" or (
        unit != "beat" and not beats_chosen and config.dataset.unit() == "record"
    ):
        return dict(FOR_RECORDS)
    if config.task.targets != "class":
        return {}
    return dict(FOR_SINGLE_BEATS if unit == "beat" else FOR_PATIENTS_BEATS)


def with_shared_noise(recipe: dict[str, Any], config: RunConfig, given: Collection[str]) -> dict[str, Any]:
    """One plain step in each round, on a sum that is encrypted."""
    step = {"batch_size": "all", "epochs": 1, "optimizer": "sgd", "weight_decay": 0.0}
    aggregator: dict[str, Any] = {"name": "fedavgm"}
    has_steps = recipe.get("model") == FOR_RECORDS["model"] or MEASURES in config.model.offers()
    if not (has_steps or {"train.learning_rate", "train.schedule"} & {*given}):
        # A learning rate that suits Adam would hardly move the model in so few plain steps.
        aggregator |= {"momentum": 0.7, "step_size": SHARED_STEP}
        step |= {"schedule": "constant"}
    encrypted = {"transport": ["tenseal", "rsa4096"], "train": recipe.get("train", {}) | step}
    return {"aggregator": aggregator} | recipe | encrypted
