"""Suites for models, losses, privacy settings and explainers."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ecgfed_core.config import Train
from ecgfed_core.contracts import ATTENTION, Explainer, Guard, LocalTraining, Loss, Model, Plan, Privacy
from ecgfed_core.data.examples import Examples
from ecgfed_core.learning.training import train_round
from ecgfed_core.learning.weights import build_network, read_weights, write_weights
from ecgfed_core.testing.base import PluginSuite
from ecgfed_core.testing.samples import SHAPE, sample_cohort, sample_config, sample_inputs

CLASSES = len(SHAPE.classes)


class ModelSuite(PluginSuite):
    plugin: Model

    def test_gives_finite_logits_for_any_batch(self) -> None:
        network = build_network(self.plugin, SHAPE).eval()
        assert self.plugin.inputs()[0] == "signal"
        for batch in (0, 1, 5):
            logits = network(*sample_inputs(self.plugin.inputs(), batch))
            assert logits.shape == (batch, CLASSES) and logits.isfinite().all()

    def test_the_seed_decides_the_weights(self) -> None:
        first, again, other = (read_weights(build_network(self.plugin, SHAPE, seed)) for seed in (1, 1, 2))
        assert np.array_equal(first, again) and not np.array_equal(first, other)

    def test_its_weights_carry_the_whole_function(self) -> None:
        source, copy = (build_network(self.plugin, SHAPE, seed).eval() for seed in (1, 2))
        write_weights(copy, read_weights(source))
        inputs = sample_inputs(self.plugin.inputs(), 3)
        torch.testing.assert_close(copy(*inputs), source(*inputs))

    def test_a_prediction_does_not_depend_on_the_batch(self) -> None:
        network, inputs = build_network(self.plugin, SHAPE).eval(), sample_inputs(self.plugin.inputs(), 5)
        torch.testing.assert_close(
            network(*inputs)[:2], network(*(part[:2] for part in inputs)), atol=1e-4, rtol=0
        )

    def test_every_parameter_gets_a_gradient_in_both_precisions(self) -> None:
        for bf16 in (False, True):
            network = build_network(self.plugin, SHAPE).train()
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                logits = network(*sample_inputs(self.plugin.inputs(), 4))
            logits.float().square().sum().backward()
            for name, parameter in network.named_parameters():
                assert parameter.grad is not None and parameter.grad.isfinite().all(), name

    def test_attention_is_as_offered(self) -> None:
        network: Any = build_network(self.plugin, SHAPE).eval()
        if ATTENTION in self.plugin.offers():
            weights = network.attention(*sample_inputs(self.plugin.inputs(), 3))
            assert weights.shape in [(3, SHAPE.samples), (3, len(SHAPE.leads), SHAPE.samples)]
            assert (weights >= 0).all()
            torch.testing.assert_close(weights.flatten(1).sum(1), torch.ones(3))


class LossSuite(PluginSuite):
    plugin: Loss

    def test_gives_each_example_its_own_loss(self) -> None:
        loss = self.plugin.build(torch.tensor([90.0, 9, 1]))
        logits, labels = (
            torch.randn(6, CLASSES, generator=torch.Generator().manual_seed(0)),
            torch.arange(6) % 3,
        )
        assert loss(logits, labels).shape == (6,)
        assert loss(logits[:0], labels[:0]).shape == (0,)
        torch.testing.assert_close(loss(logits, labels)[:2], loss(logits[:2], labels[:2]))

    def test_prefers_the_right_answer(self) -> None:
        loss, labels = self.plugin.build(torch.tensor([90.0, 9, 1])), torch.arange(CLASSES)
        assert (loss(3 * torch.eye(CLASSES), labels) < loss(-3 * torch.eye(CLASSES), labels)).all()

    def test_stays_finite_with_absent_classes_and_extreme_logits(self) -> None:
        logits = torch.tensor([[500.0, -500, 0]] * CLASSES, requires_grad=True)
        losses = self.plugin.build(torch.tensor([10.0, 0, 0]))(logits, torch.arange(CLASSES))
        losses.sum().backward()
        assert losses.isfinite().all() and logits.grad is not None and logits.grad.isfinite().all()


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
        units = len(set(plan.owners(unit)))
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
    """Also set `model`, a model plugin that has what the explainer needs."""

    plugin: Explainer
    model: Model

    def _explain(self, batch: int, seed: int = 0) -> torch.Tensor:
        network, inputs = (
            build_network(self.model, SHAPE, seed).eval(),
            sample_inputs(self.model.inputs(), batch),
        )
        weights = self.plugin.explain(network, inputs, torch.arange(batch) % CLASSES)
        np.testing.assert_array_equal(
            read_weights(network), read_weights(build_network(self.model, SHAPE, seed))
        )
        return weights

    def test_weights_are_shaped_like_the_signal_and_sum_to_one(self) -> None:
        for batch in (0, 1, 4):
            weights = self._explain(batch)
            assert weights.shape == (batch, len(SHAPE.leads), SHAPE.samples)
            assert (weights >= 0).all() and not weights.requires_grad
            torch.testing.assert_close(weights.sum((1, 2)), torch.ones(batch))

    def test_is_repeatable_and_depends_on_the_network(self) -> None:
        assert torch.equal(self._explain(2), self._explain(2))
        assert not torch.allclose(self._explain(2), self._explain(2, seed=1), rtol=1e-4, atol=0)
