"""A model's thresholds as users read them."""

import torch

from ecgfed_core import TrainedModel


def stored_thresholds(model: TrainedModel) -> dict[str, float] | None:
    """For each output, the value above which it is called. None if the task calls none that way."""
    if model.config.task.targets != "labels" and not model.thresholds.any():
        return None
    (levels,) = model.values(torch.tensor(model.thresholds)[None].double()).tolist()
    return dict(zip(model.shape.classes, levels, strict=True))
