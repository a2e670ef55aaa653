from contextlib import nullcontext
from copy import deepcopy

import torch
from torch import nn

from ecgfed_core.config import Train
from ecgfed_core.contracts import Guard, LocalTraining, Step
from ecgfed_core.learning.training import train_round
from ecgfed_core.testing import AggregatorSuite
from ecgfed_plugins.aggregator.fedprox import FedProx
from tests.support import TINY, model_bytes, train

INPUTS = torch.linspace(-1, 2, 12).view(4, 3)


class Overwriting(Guard):
    """Like DP-SGD, it sets each gradient and does not add to it."""

    size = class_counts = None

    def gradients(self, lesson):
        weight = lesson.network.weight
        for step in range(1, 6):
            (weight.grad,) = torch.autograd.grad(lesson.network(INPUTS).square().mean(), weight)
            yield Step(step / 5)


class TestFedProx(AggregatorSuite):
    plugin = FedProx(mu=2)

    def test_training_descends_the_papers_objective(self):
        network = nn.Linear(3, 2)
        start, expected = deepcopy(network), deepcopy(network)
        optimizer = torch.optim.SGD([expected.weight], 0.1)
        for _ in range(5):
            distance = (expected.weight - start.weight).square().sum()
            (expected(INPUTS).square().mean() + self.plugin.mu / 2 * distance).backward()
            optimizer.step()
            optimizer.zero_grad()
        options = Train(optimizer="sgd", learning_rate=0.1, momentum=0)
        lesson = LocalTraining(network, None, None, nullcontext, None)
        train_round(lesson, Overwriting(), options, 1, 1, regulariser=self.plugin.regulariser)
        torch.testing.assert_close(network.state_dict(), expected.state_dict())


def test_without_a_pull_it_is_fedavg(finished):
    assert model_bytes(train(TINY, {"aggregator": {"name": "fedprox", "mu": 0}})) == model_bytes(finished)
