from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from ecgfed_core.config import Train
from ecgfed_core.contracts import Guard, LocalTraining, Step
from ecgfed_core.learning.optimizer import Optimizer
from ecgfed_core.learning.training import train_round


class OneStep(Guard):
    size = class_counts = None

    def gradients(self, lesson):
        lesson.network.weight.grad = torch.tensor([[3.0, -4.0]])
        yield Step(1.0, 0.25)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"optimizer": "sgd"}, [-0.3, 0.4]),
        ({"optimizer": "sgd", "clip_norm": 1}, [-0.06, 0.08]),
        ({"optimizer": "sgd", "schedule": "exponential", "decay": 0.5}, [-0.075, 0.1]),
        ({"optimizer": "adam"}, [-0.1, 0.1]),
    ],
)
def test_a_step_in_round_three(options, expected):
    network = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(network.weight)
    lesson, shown = LocalTraining(network, None, None, nullcontext, None), []
    assert train_round(lesson, OneStep(), Train(learning_rate=0.1, **options), 3, shown.append) == 0.25
    np.testing.assert_allclose(network.weight.detach()[0], expected, rtol=1e-5)
    assert shown == [1.0]


@pytest.mark.parametrize(("name", "momentum"), [("adam", 0.9), ("adam", 0.0), ("sgd", 0.9), ("sgd", 0.0)])
def test_steps_are_exactly_those_of_pytorchs_own_classes(name, momentum):
    ours, theirs = (
        [torch.ones(5, 3, requires_grad=True), torch.ones(2, requires_grad=True)] for _ in range(2)
    )
    optimizer = Optimizer(ours, Train(optimizer=name, momentum=momentum, weight_decay=0.1), 0.05)
    kind, inertia = (torch.optim.AdamW, (momentum, 0.999)) if name == "adam" else (torch.optim.SGD, momentum)
    reference, generator = kind(theirs, 0.05, inertia, weight_decay=0.1, fused=True), torch.Generator()
    for step in range(5):
        # The second parameter has no gradient in one step.
        for own, other in list(zip(ours, theirs, strict=True))[: 1 if step == 2 else 2]:
            own.grad = torch.randn(own.shape, generator=generator)
            other.grad = own.grad.clone()
        optimizer.step()
        reference.step()
        reference.zero_grad()
    assert all(map(torch.equal, ours, theirs)) and all(own.grad is None for own in ours)
