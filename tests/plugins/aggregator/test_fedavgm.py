import numpy as np
import pytest
import torch

from ecgfed_core.testing import AggregatorSuite
from ecgfed_plugins.aggregator.fedavgm import FedAvgM


class TestFedAvgM(AggregatorSuite):
    plugin = FedAvgM()


def test_rounds_of_one_step_are_pytorchs_sgd_with_momentum():
    rng, state = np.random.default_rng(0), {}
    model = rng.normal(size=7).astype(np.float32)
    theirs = torch.tensor(model, requires_grad=True)
    optimizer = torch.optim.SGD([theirs], lr=0.1, momentum=0.7)
    for gradient in rng.normal(size=(6, 7)).astype(np.float32):
        theirs.grad = torch.tensor(gradient)
        optimizer.step()
        model = FedAvgM(momentum=0.7).step(model, -0.1 * gradient, state)
    np.testing.assert_allclose(model, theirs.detach(), atol=1e-6)


class TestWithAStepSize(AggregatorSuite):
    plugin = FedAvgM(step_size=0.1)


@pytest.mark.parametrize("learning_rate", [1e-6, 1, 1e4])
def test_a_step_size_takes_the_place_of_the_learning_rate(learning_rate):
    plugin, model, state = FedAvgM(momentum=0.5, step_size=0.1), np.zeros(2, np.float32), {}
    for change in np.float32([[1, -1], [7**0.5, 7**0.5]]) * np.float32(learning_rate):
        model = plugin.step(model, change, state)
    # The running mean square is 1 and then 4.
    np.testing.assert_allclose(model, 0.1 * (1.5 * np.array([1, -1]) + 7**0.5 / 2), rtol=1e-4)


def test_no_change_makes_no_step():
    still = np.zeros(3, np.float32)
    assert not FedAvgM(step_size=0.1).step(still, still, {}).any()
