import numpy as np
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
