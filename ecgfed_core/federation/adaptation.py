"""A site's own model: the shared one trained further there, and used if validation patients favour it."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
from torch import nn

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Decision, Guard, LocalTraining, Predictions
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.comparison import Comparison
from ecgfed_core.data.recording import Integers
from ecgfed_core.data.split import Holding
from ecgfed_core.federation.messages import Adaptation, Instruction
from ecgfed_core.learning.soundness import has_diverged
from ecgfed_core.learning.trained import TrainedModel
from ecgfed_core.learning.training import train_round
from ecgfed_core.store.folder import ADAPTED_MODEL, ADAPTED_PREDICTIONS

# Of the run's rounds, and of its learning rate.
SHARE_OF_ROUNDS, SHARE_OF_RATE = 1 / 4, 1 / 2
FEWEST_TO_CHOOSE, FEWEST_TO_TUNE = 30, 10
# The adapted model must be ahead in this share of so many resamplings of the validation patients.
CONFIDENCE, RESAMPLES = 0.8, 100

REASONS = {
    "favoured": "Its validation patients favour its adapted model.",
    "not favoured": "Its validation patients do not clearly favour its adapted model.",
    "diverged": "Its adapted model diverged.",
    "few patients": f"It has under {FEWEST_TO_CHOOSE} validation patients, too few to choose between models.",
    "missing class": "Its validation patients lack a class, which an adapted model could forget unnoticed.",
}
PRIVATE = "A private run adapts no model, since that would train on the site's patients outside epsilon."


@dataclass(frozen=True)
class Adapter:
    """`training` prepares a network for the round of that number, and `predict` scores one on some rows."""

    config: RunConfig
    cohort: Cohort
    holding: Holding
    folder: Path
    training: Callable[[nn.Module, int], LocalTraining]
    predict: Callable[[nn.Module, Integers, Decision], tuple[Predictions, int]]

    def adapt(self, shared: nn.Module, guard: Guard, instruction: Instruction) -> Adaptation:
        config, shape, rows = self.config, self.cohort.shape, self.holding.validation
        if len(np.unique(self.cohort.patients[rows])) < FEWEST_TO_CHOOSE:
            return Adaptation(outcome="few patients")
        if shape.outputs > 1 and not self._rarest(rows, instruction):
            return Adaptation(outcome="missing class")
        network = self._trained_on(shared, guard)
        if has_diverged(network, config.model, shape):
            return Adaptation(outcome="diverged")
        # Both are judged untuned, or the one that was tuned on these very patients would be flattered.
        untuned = config.task.decision(instruction.class_counts, None, shape)
        tuned = self._tune(network, untuned, instruction) or instruction.tuned
        decision = config.task.decision(instruction.class_counts, tuned, shape)
        TrainedModel(config, shape, network, *decision).save(self.folder / ADAPTED_MODEL)
        if not self._is_clearly_better(*(self.predict(own, rows, untuned)[0] for own in (network, shared))):
            return Adaptation(outcome="not favoured")
        tested, lost = self.predict(network, self.holding.test, decision)
        if lost:
            return Adaptation(outcome="diverged")
        tested.save(self.folder / ADAPTED_PREDICTIONS)
        return Adaptation(outcome="favoured", test=config.task.statistics(tested, shape, "test"))

    def _trained_on(self, shared: nn.Module, guard: Guard) -> nn.Module:
        network, rounds, train = deepcopy(shared), self.config.rounds, self.config.train
        rate, more = SHARE_OF_RATE * train.learning_rate, ceil(SHARE_OF_ROUNDS * rounds)
        options = train.model_copy(update={"learning_rate": rate, "schedule": "cosine", "warmup": 0.1})
        for number in range(1, more + 1):
            train_round(self.training(network, rounds + number), guard, options, number, more)
        return network

    def _tune(self, network: nn.Module, untuned: Decision, instruction: Instruction) -> list[float] | None:
        """None where the site's few cases would tune it worse than the federation's many."""
        task, shape, rows = self.config.task, self.cohort.shape, self.holding.tuning(self.config.split)
        if not task.is_tuned() or self._rarest(rows, instruction) < FEWEST_TO_TUNE:
            return None
        return task.tune([task.statistics(self.predict(network, rows, untuned)[0], shape, "tuning")], shape)

    def _rarest(self, rows: Integers, instruction: Instruction) -> int:
        """The patients among these rows who have the rarest of the classes that the federation trained on."""
        counts = self.config.task.counts(self.cohort.targets[rows], self.cohort.shape)
        columns = (own for own, total in zip(counts.T, instruction.class_counts, strict=True) if total)
        return min((len(np.unique(self.cohort.patients[rows][own > 0])) for own in columns), default=0)

    def _is_clearly_better(self, adapted: Predictions, shared: Predictions) -> bool:
        comparison = Comparison(self.config.task, self.cohort.shape, adapted, shared)
        sign = -1 if self.config.task.lower_is_better else 1
        if sign * (comparison.difference or 0) <= 0:
            return False
        return bool((sign * comparison.resampled(RESAMPLES) > 0).sum() >= CONFIDENCE * RESAMPLES)
