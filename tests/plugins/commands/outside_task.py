"""A plugin file with a task that shares no code, input or kind of target with the bundled ones."""

from typing import ClassVar

import numpy as np
from torch import nn

from ecgfed_core import hookimpl
from ecgfed_core.contracts import InputSpec, Loss, Model, RecordExamples, Shape, Task


class Height(Task):
    """The highest and lowest value of each second, of which a record's answer is the median."""

    name = "height"
    targets = "extremes"
    score_titles: ClassVar = {"error": "Squared error"}
    lower_is_better = True

    def defaults(self):
        return {"model": "linear", "loss": "squares"}

    def shape(self, config):
        return Shape(
            classes=["top", "bottom"], leads=["II"], rate=100, samples=50, unit="record", example="piece"
        )

    def inputs(self, config, shape):
        return {**super().inputs(config, shape), "spread": InputSpec((1,), "(batch, 1): its deviation")}

    def examples(self, recording, config, labelled):
        pieces = recording.signal[1, :500].reshape(10, 1, 50)
        targets = np.tile(np.float32([pieces.max(), pieces.min()]), (10, 1)) if labelled else None
        inputs = {"signal": pieces, "spread": pieces.std(2)}
        return RecordExamples(inputs, 50 * np.arange(10), targets, facts={"pieces": "ten"})

    def losses(self, outputs, targets):
        return np.square(outputs - targets, dtype=np.float64).sum(1)

    def pool(self, outputs, records):
        return np.float32([np.median(outputs[records == own], 0) for own in np.unique(records)]).reshape(
            -1, 2
        )

    def statistics(self, predictions, shape, detail):
        losses = self.losses(predictions.outputs, predictions.targets)
        return {"sum": float(losses.sum()), "count": len(losses)}

    def scores(self, statistics, shape):
        return {"error": statistics["sum"] / statistics["count"] if statistics["count"] else None}

    def answers(self, outputs, thresholds, shape):
        return dict(zip(shape.classes, outputs.T.tolist(), strict=True))


class Network(nn.Linear):
    def forward(self, signal, spread):
        return super().forward(signal.flatten(1)) + spread


class Linear(Model):
    name = "linear"

    def inputs(self):
        return ("signal", "spread")

    def build(self, shape):
        return Network(shape.samples, shape.outputs)


class Squares(Loss):
    name = "squares"
    targets = "extremes"

    def build(self, class_counts):
        return lambda outputs, targets: (outputs - targets).square().sum(1)


@hookimpl
def register_tasks(register):
    register(Height)


@hookimpl
def register_models(register):
    register(Linear)


@hookimpl
def register_losses(register):
    register(Squares)
