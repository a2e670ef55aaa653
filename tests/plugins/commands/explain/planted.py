"""Models whose reasons are known, as questions to explain."""

from types import SimpleNamespace

import numpy as np
import torch

from ecgfed_core import TrainedModel
from ecgfed_core.contracts import Model
from ecgfed_plugins.commands.explain.answers import Answer
from ecgfed_plugins.commands.explain.questions import question_of


class Sum(torch.nn.Linear):
    def forward(self, signal, age=0):
        return super().forward(signal.flatten(1)) + age


class Linear(Model):
    name = "linear"
    fields: tuple[str, ...] = ()

    def inputs(self):
        return ("signal", *self.fields)

    def build(self, shape):
        return Sum(len(shape.leads) * shape.samples, shape.outputs)


def planted(task, shape, weights, bias, thresholds=0.0, fields=()):
    """`weights` are (outputs, leads, samples)."""
    model, zeros = Linear(fields=fields), np.zeros(shape.outputs, np.float32)
    network = model.build(shape).requires_grad_(False)
    network.load_state_dict({"weight": weights.flatten(1), "bias": torch.tensor(bias)})
    config = SimpleNamespace(model=model, seed=0, task=task)
    return question_of(TrainedModel(config, shape, network, zeros, zeros + np.float32(thresholds)))


def answered(question, signals, *fields, target=None, starts=(0,), **more):
    """For one record, of these examples."""
    model, inputs = question.model, [signals, *fields]
    outputs = model.network(*inputs) + torch.from_numpy(model.offset)
    pooled = torch.tensor(model.config.task.pool(outputs.numpy(), np.zeros(len(outputs), int))[0])
    target = None if target is None else np.array(target)
    return Answer("r", [], pooled, target, np.array(starts, float), inputs, outputs, **more)
