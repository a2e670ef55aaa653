from contextlib import nullcontext
from typing import get_args

import numpy as np
import pytest
import torch
from torch import nn

from ecgfed_core.config import Train
from ecgfed_core.config.settings import Optimizer
from ecgfed_core.contracts import Guard, LocalTraining, Step
from ecgfed_core.errors import EcgfedError
from ecgfed_core.learning.training import build_optimizer, train_round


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
        # Halfway through round 3 of 4.
        ({"optimizer": "sgd", "schedule": "cosine"}, np.array([-0.3, 0.4]) * np.cos(np.pi * 5 / 16) ** 2),
        ({"optimizer": "sgd", "warmup": 1.0}, np.array([-0.3, 0.4]) * 5 / 8),
        ({"optimizer": "sgd", "optimizer_options": {"nesterov": True}}, [-0.57, 0.76]),
    ],
)
def test_a_step_in_round_three(options, expected):
    network = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(network.weight)
    lesson, shown = LocalTraining(network, None, None, nullcontext, None), []
    assert train_round(lesson, OneStep(), Train(learning_rate=0.1, **options), 3, 4, shown.append) == 0.25
    np.testing.assert_allclose(network.weight.detach()[0], expected, rtol=1e-5)
    assert shown == [1.0]


def test_every_optimizer_of_pytorch_that_needs_only_a_dense_gradient_is_offered():
    kinds = {name.lower() for name in torch.optim.__all__ if name[0].isupper()}
    assert kinds - set(get_args(Optimizer)) == {"optimizer", "lbfgs", "sparseadam"}


@pytest.mark.parametrize("name", get_args(Optimizer))
def test_each_optimizer_steps_against_the_gradient(name):
    network = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(network.weight)
    train_round(LocalTraining(network, None, None, nullcontext, None), OneStep(), Train(optimizer=name), 1, 1)
    assert network.weight.sign().tolist() == [[-1, 1]] and network.weight.grad is None


def test_momentum_and_decay_reach_the_optimizer():
    options = {"momentum": 0.5, "weight_decay": 0.1}
    adam, sgd = (
        build_optimizer([torch.ones(1, requires_grad=True)], Train(optimizer=name, **options))
        for name in ("adam", "sgd")
    )
    assert isinstance(adam, torch.optim.AdamW) and adam.defaults["betas"] == (0.5, 0.999)
    assert (sgd.defaults["momentum"], sgd.defaults["weight_decay"]) == (0.5, 0.1)


def test_an_unknown_option_of_the_optimizer_is_named():
    with pytest.raises(EcgfedError, match=r"'nestrov'.*train\.optimizer_options"):
        build_optimizer([torch.ones(1, requires_grad=True)], Train(optimizer_options={"nestrov": True}))
