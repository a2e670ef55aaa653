"""Which runs were tested on like data, and so may share a chart."""

from collections.abc import Mapping, Sequence
from typing import Any

_NAME = "dataset.name"


def data_of(settings: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """What a run's test data is. An amount, such as of noise or patients, is what a sweep may vary."""
    options = {
        key: value
        for key, value in settings.items()
        if key.startswith("dataset.") and not isinstance(value, int | float)
    }
    # A public dataset is the same wherever its copy lies.
    for owner in [key.removesuffix("mirror") for key in options if key.endswith(".mirror")]:
        options = {
            key: value for key, value in options.items() if key not in (f"{owner}mirror", f"{owner}path")
        }
    return options | {
        "classes": sorted(metrics["classes"]),
        "split by": metrics["split"],
        "leaving out": metrics.get("left_out"),
        "simulated": metrics["simulated_data"],
    }


def name_data(kinds: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each by its dataset and what sets it apart from others of that dataset. One alone needs no name."""
    names = []
    for own in kinds:
        rivals = [other for other in kinds if other[_NAME] == own[_NAME]]
        apart = [
            f"{key.removeprefix('dataset.').replace('_', ' ')} {in_words(value)}"
            for key, value in own.items()
            if value is not None and any(other.get(key) != value for other in rivals)
        ]
        names.append(", ".join([own[_NAME], *apart[:3]]))
    return names if kinds[1:] else [""]


def in_words(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key} {in_words(part)}" for key, part in value.items()) or "none"
    if isinstance(value, list):
        return "+".join(map(in_words, value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.10g}".replace("e-0", "e-") if isinstance(value, float) else str(value)
