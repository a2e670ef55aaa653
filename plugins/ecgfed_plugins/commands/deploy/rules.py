"""What no deployed run may do, whatever a site's policy says. The server checks too, to spare the trip."""

from collections.abc import Iterator

from ecgfed_core import RunConfig
from ecgfed_core.contracts import PLAINTEXT_UPDATES
from ecgfed_plugins.shared.fields import fields_of

# The hook points whose plugins the server chooses and a site runs.
SITE_POINTS = (
    "task",
    "filter",
    "segmenter",
    "model",
    "loss",
    "privacy",
    "aggregator",
    "suspension",
    "transport",
)
# Those that it takes to score a model that is already trained.
MODEL_POINTS = ("task", "filter", "segmenter", "model", "privacy")
SITE_SETTINGS = (
    "seed",
    "rounds",
    "leads",
    "rate",
    "split",
    "train",
    "freeze",
    "average_last",
    "adapt",
    "baselines",
    "external_test",
)
# What a policy or a stored invitation means where it is older than these two hook points.
IMPLIED = {"task": "single_label", "suspension": "skill"}


def learns_labels(config: RunConfig) -> bool:
    """Whether the run's outputs are named after its dataset's labels."""
    return config.task.targets in ("class", "labels")


def fields_used(config: RunConfig) -> list[str]:
    return [
        *([getattr(config.task, "target", "")] if config.task.targets == "number" else []),
        *fields_of(config),
        *config.task.grouped_by(),
    ]


def unsafe_to_score(config: RunConfig) -> Iterator[str]:
    if not (promise := config.privacy.promise()):
        return
    yield from _repeatable_noise(config)
    if promise.unit == "beat":
        yield (
            "an outside model may let one beat sway its answer for all others, so no epsilon per beat can "
            'be promised. Set privacy.unit = "patient" or "record".'
        )
    if not (config.task.estimator(config.shape, "test") and config.privacy.release_noise()):
        yield f"{config.task.title} and {config.privacy.title} give no noised sums. Choose others."


def _repeatable_noise(config: RunConfig) -> Iterator[str]:
    if (promise := config.privacy.promise()) and not promise.guaranteed:
        yield "repeatable noise can be subtracted by the server. Set privacy.repeatable_noise = false."


def unsafe(config: RunConfig) -> Iterator[str]:
    split = config.split
    yield from _repeatable_noise(config)
    if config.rules_out(PLAINTEXT_UPDATES) and not any(layer.seals for layer in config.transport):
        yield (
            f"sites share the key of {config.transport[0].title}, so it must be sealed. "
            f'Set transport = ["{config.transport[0].name}", "rsa4096"].'
        )
    if split.by != "patient":
        yield 'a site holds out whole patients. Set split.by = "patient".'
    if not split.test:
        yield "a site splits its patients once, and would have none to test on for good. Raise split.test."
    for key in ("named", "folds"):
        if getattr(split, key):
            yield f'a site fixes its held-out patients itself, once. Set split.{key} = "none".'
