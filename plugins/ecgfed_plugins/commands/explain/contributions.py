"""Calls as sums of clinical measures, for a network that decides from those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Floats, Measure
from ecgfed_plugins.commands.explain.batch import Batch
from ecgfed_plugins.commands.explain.cases import Case
from ecgfed_plugins.commands.explain.questions import Question

_ATTRIBUTES = ("measures", "readings", "measure_of_feature", "fixed_features", "trained_part")


@runtime_checkable
class ByMeasure(Protocol):
    """An explainer whose answer is a number for each measure, in place of heat."""

    def contributions(self, network: Any, features: Tensor, score: Callable[[Tensor], Tensor]) -> Tensor: ...


@dataclass(frozen=True)
class Contributions:
    """Arrays have a row for each case, and `readings` and `amounts` a column for each measure.

    A case's `amounts` should take its `baseline`, the score with every measure usual, to its `score`.
    That comes from the model's own answer, so the sum is a check.
    """

    question: Question
    cases: Sequence[Case]
    features: Tensor
    readings: Floats
    amounts: Floats
    baseline: Floats
    score: Floats

    @classmethod
    def of(cls, question: Question, explainer: ByMeasure, cases: Sequence[Case]) -> Contributions:
        network: Any = question.model.network
        title, batch = question.model.config.model.title, Batch.of(question, cases)
        if lacking := [name for name in _ATTRIBUTES if not hasattr(network, name)]:
            raise EcgfedError(
                f"{title} offers clinical measures, but its network has no {', '.join(lacking)}. "
                "Add what is missing, or choose another --explainer."
            )
        features, score = batch.through(network.fixed_features), partial(question.score, cases=cases)
        offset = torch.from_numpy(question.model.offset)
        amounts = explainer.contributions(network, features, lambda outputs: score(outputs + offset))
        readings = batch.through(network.readings)
        if not (amounts.shape == readings.shape == (len(cases), len(network.measures))):
            raise EcgfedError(f"{title} needs one reading and one contribution for each of its measures.")
        if not amounts.isfinite().all():
            raise EcgfedError(f"The contributions of {title} are not finite. Choose another --explainer.")
        answered = torch.stack([case.answer.by_example[case.example] for case in cases])
        parts = readings, amounts, score(outputs_from(question, 0 * features)), score(answered)
        return cls(question, cases, features, *(part.detach().numpy() for part in parts))

    @property
    def measures(self) -> Sequence[Measure]:
        network: Any = self.question.model.network
        return list(network.measures)

    @property
    def measure_of_feature(self) -> Tensor:
        return torch.as_tensor(self.question.model.network.measure_of_feature)

    @property
    def gaps(self) -> Floats:
        """What the sum leaves unexplained."""
        return np.asarray(self.score - self.baseline - self.amounts.sum(1), np.float32)


@torch.no_grad()
def outputs_from(question: Question, features: Tensor) -> Tensor:
    network: Any = question.model.network
    outputs: Tensor = network.trained_part(features)
    return outputs + torch.from_numpy(question.model.offset)
