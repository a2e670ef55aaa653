"""Suites for models, losses, privacy settings and explainers."""

import json
from contextlib import nullcontext
from functools import cached_property
from math import nan
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from ecgfed_core.config import Train
from ecgfed_core.contracts import (
    ATTENTION,
    Explainer,
    Guard,
    LocalTraining,
    Loss,
    Model,
    Plan,
    Privacy,
    PrivacyUnit,
    Shape,
)
from ecgfed_core.data.examples import Examples
from ecgfed_core.learning.training import train_round
from ecgfed_core.learning.weights import build_network, read_weights, write_weights
from ecgfed_core.testing.base import PluginSuite
from ecgfed_core.testing.samples import SHAPE, sample_cohort, sample_config, sample_inputs, sample_shape

CLASSES = len(SHAPE.classes)


class ModelSuite(PluginSuite):
    """Tries the model on beats. For whole records, set `task` as a run file would, such as "multilabel"."""

    plugin: Model
    task: ClassVar[str | dict[str, Any] | None] = None

    @cached_property
    def _shape(self) -> Shape:
        return sample_shape(self.plugin, self.task)

    def _network(self, seed: int = 0) -> nn.Module:
        return build_network(self.plugin, self._shape, seed)

    def _inputs(self, batch: int) -> list[Tensor]:
        return sample_inputs(self.plugin.inputs(), batch, self._shape)

    def test_gives_finite_logits_for_any_batch(self) -> None:
        network = self._network().eval()
        assert self.plugin.inputs()[0] == "signal"
        for batch in (0, 1, 5):
            logits = network(*self._inputs(batch))
            assert logits.shape == (batch, self._shape.outputs) and logits.isfinite().all()

    def test_the_seed_decides_the_weights(self) -> None:
        first, again, other = (read_weights(self._network(seed)) for seed in (1, 1, 2))
        assert np.array_equal(first, again) and not np.array_equal(first, other)

    def test_its_weights_carry_the_whole_function(self) -> None:
        source, copy = (self._network(seed).eval() for seed in (1, 2))
        write_weights(copy, read_weights(source))
        inputs = self._inputs(3)
        torch.testing.assert_close(copy(*inputs), source(*inputs))

    def test_a_prediction_does_not_depend_on_the_batch(self) -> None:
        network, inputs = self._network().eval(), self._inputs(5)
        torch.testing.assert_close(
            network(*inputs)[:2], network(*(part[:2] for part in inputs)), atol=1e-4, rtol=0
        )

    def test_every_parameter_gets_a_gradient_in_both_precisions(self) -> None:
        for bf16 in (False, True):
            network = self._network().train()
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                logits = network(*self._inputs(4))
            logits.float().square().sum().backward()
            for name, parameter in network.named_parameters():
                assert parameter.grad is not None and parameter.grad.isfinite().all(), name

    def test_attention_is_as_offered(self) -> None:
        network: Any = self._network().eval()
        if ATTENTION in self.plugin.offers():
            weights = network.attention(*self._inputs(3))
            assert weights.shape in [
                (3, self._shape.samples),
                (3, len(self._shape.leads), self._shape.samples),
            ]
            assert (weights >= 0).all()
            torch.testing.assert_close(weights.flatten(1).sum(1), torch.ones(3))


class LossSample(NamedTuple):
    """Counts as a task gives them; six targets; and outputs that are right for those."""

    counts: Tensor
    targets: Tensor
    right: Tensor


class LossSuite(PluginSuite):
    """Knows the targets "class", "labels" and "number". Override `sample` for another kind."""

    plugin: Loss

    def sample(self) -> LossSample:
        if self.plugin.targets == "class":
            return LossSample(torch.tensor([90.0, 9, 1]), torch.arange(6) % 3, 3 * torch.eye(3).repeat(2, 1))
        if self.plugin.targets == "labels":
            rows = torch.tensor(
                [[1.0, 0, 0], [0, 0, 0], [1, 1, 1], [0, 1, nan], [nan, nan, 0], [nan, 1, nan]]
            )
            return LossSample(torch.tensor([60.0, 9, 1, 40, 91, 50]), rows, (6 * rows - 3).nan_to_num())
        assert self.plugin.targets == "number", f"override 'sample' for '{self.plugin.targets}' targets"
        numbers = torch.linspace(-2.5, 2.5, 6)[:, None]
        return LossSample(torch.tensor([1.0, 9, 30, 40, 15, 5]), numbers, numbers)

    def test_gives_each_example_its_own_loss(self) -> None:
        counts, targets, right = self.sample()
        loss, outputs = (
            self.plugin.build(counts),
            torch.randn(right.shape, generator=torch.Generator().manual_seed(0)),
        )
        assert loss(outputs, targets).shape == (6,)
        assert loss(outputs[:0], targets[:0]).shape == (0,)
        torch.testing.assert_close(loss(outputs, targets)[:2], loss(outputs[:2], targets[:2]))

    def test_prefers_the_right_answer(self) -> None:
        counts, targets, right = self.sample()
        loss = self.plugin.build(counts)
        assert (loss(right, targets) < loss(-right, targets)).all()

    def test_stays_finite_with_absent_classes_and_extreme_logits(self) -> None:
        counts, targets, right = self.sample()
        outputs = (
            torch.tensor([500.0, -500, 0]).repeat(6, right.shape[1])[:, : right.shape[1]].requires_grad_()
        )
        losses = self.plugin.build(10.0 * (torch.arange(len(counts)) == 0))(outputs, targets)
        losses.sum().backward()
        assert losses.isfinite().all() and outputs.grad is not None and outputs.grad.isfinite().all()

    def test_learns_from_what_is_known_and_from_nothing_else(self) -> None:
        counts, targets, right = self.sample()
        outputs = (-right).requires_grad_()
        self.plugin.build(counts)(outputs, targets).sum().backward()
        assert outputs.grad is not None and outputs.grad.any()
        assert targets.shape != outputs.shape or not outputs.grad[targets.isnan()].any()


class PrivacySuite(PluginSuite):
    """Give it a plugin with a loose budget: it must learn from 400 patients in three rounds."""

    plugin: Privacy
    rounds = 3

    def _site(self, folder: Path) -> tuple[Plan, LocalTraining]:
        cohort = sample_cohort(folder, patients=400)
        counts = sample_config().task.counts(cohort.targets, SHAPE)
        plan = Plan(
            cohort.targets,
            cohort.patients,
            CLASSES,
            self.rounds,
            1,
            64,
            0,
            cohort.records,
            counts,
            SHAPE.example,
        )
        network = nn.Sequential(nn.Flatten(), nn.Linear(len(SHAPE.leads) * SHAPE.samples, CLASSES))
        write_weights(network, np.zeros_like(read_weights(network)))
        examples = Examples(cohort, np.arange(len(cohort.targets)), ["signal"])
        loss = nn.CrossEntropyLoss(reduction="none")
        return plan, LocalTraining(network, examples, loss, nullcontext, np.random.default_rng(0))

    def _train(self, training: LocalTraining, guard: Guard) -> float | None:
        return train_round(training, guard, Train(learning_rate=0.02), 1, self.rounds)

    def test_the_network_learns(self, tmp_path: Path) -> None:
        plan, training = self._site(tmp_path)
        guard = self.plugin.guard(plan, {})
        for _ in range(self.rounds):
            assert not guard.exhausted()
            self._train(training, guard)
        called = training.network(*training.examples.inputs(torch.arange(len(plan.labels)))).argmax(1)
        assert (called == training.examples.labels).float().mean() > 0.8

    def test_releases_what_it_says(self, tmp_path: Path) -> None:
        plan, training = self._site(tmp_path)
        guard = self.plugin.guard(plan, {})
        size, unit = guard.size()
        units = len(set(plan.owners(cast("PrivacyUnit", unit))))
        assert abs(size - units) <= (0 if guard.releases_training_statistics else units / 4)
        counts, exact = guard.class_counts(), np.bincount(plan.labels).tolist()
        assert len(counts) == CLASSES
        assert (counts == exact) == guard.releases_training_statistics
        assert (self._train(training, guard) is not None) == guard.releases_training_statistics

    def test_the_state_holds_all_that_was_spent(self, tmp_path: Path) -> None:
        plan, training = self._site(tmp_path)
        state: dict[str, Any] = {}
        epsilons = []
        for _ in range(2):
            guard = self.plugin.guard(plan, state)
            self._train(training, guard)
            state = json.loads(json.dumps(state))
            assert self.plugin.guard(plan, state).spent() == guard.spent()
            if (cost := self.plugin.cost(state)) and (promise := self.plugin.promise()):
                assert 0 < cost.epsilon <= promise.epsilon and cost.delta <= promise.delta
            if spent := guard.spent():
                epsilons.append(spent.epsilon)
        assert not epsilons or 0 < epsilons[0] < epsilons[1]


class ExplainerSuite(PluginSuite):
    """Also set `model`, a model plugin that has what the explainer needs, and for whole records `task`."""

    plugin: Explainer
    model: Model
    task: ClassVar[str | dict[str, Any] | None] = None

    @cached_property
    def _shape(self) -> Shape:
        return sample_shape(self.model, self.task)

    def _explain(self, batch: int, seed: int = 0) -> torch.Tensor:
        network, inputs = (
            build_network(self.model, self._shape, seed).eval(),
            sample_inputs(self.model.inputs(), batch, self._shape),
        )
        weights = self.plugin.explain(network, inputs, torch.arange(batch) % self._shape.outputs)
        np.testing.assert_array_equal(
            read_weights(network), read_weights(build_network(self.model, self._shape, seed))
        )
        return weights

    def test_weights_are_shaped_like_the_signal_and_sum_to_one(self) -> None:
        for batch in (0, 1, 4):
            weights = self._explain(batch)
            assert weights.shape == (batch, len(self._shape.leads), self._shape.samples)
            assert (weights >= 0).all() and not weights.requires_grad
            torch.testing.assert_close(weights.sum((1, 2)), torch.ones(batch))

    def test_is_repeatable_and_depends_on_the_network(self) -> None:
        assert torch.equal(self._explain(2), self._explain(2))
        assert not torch.allclose(self._explain(2), self._explain(2, seed=1), rtol=1e-4, atol=0)
