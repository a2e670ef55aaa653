"""Third parties' networks of two leads and three classes, which know nothing of DP."""

import warnings

import torch
from torch import nn
from torch.nn import functional


class Stranger(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 4, 5))
        self.norm, self.classifier = nn.GroupNorm(2, 4), nn.Linear(4, 3)

    def forward(self, signal):
        return self.classifier(self.norm(self.convolution(signal)).relu().mean(2))


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.classifier, self.gain = nn.Linear(2, 3), nn.Parameter(torch.ones(3))

    def forward(self, signal, rr):
        return self.classifier(signal.std(2)) + self.gain * rr[:, :1]


class Sequence(nn.Module):
    """Any layer of (batch, steps, 4), between a convolution and a classifier."""

    def __init__(self, layer, width=4):
        super().__init__()
        self.stem, self.layer, self.classifier = nn.Conv1d(2, 4, 20, 20), layer, nn.Linear(width, 3)

    def forward(self, signal):
        steps = self.stem(signal).mT
        steps = self.layer(*[steps] * (3 if isinstance(self.layer, nn.MultiheadAttention) else 1))
        return self.classifier((steps[0] if isinstance(steps, tuple) else steps).mean(1))


class InPlace(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.first, self.second, self.relu = make(), make(), nn.ReLU(inplace=True)

    def forward(self, steps):
        outputs = self.second(self.relu(self.first(steps)))
        outputs += steps
        return self.relu(outputs)


class Tied(nn.Sequential):
    """Two layers share a weight, one is called twice, and one never."""

    def __init__(self):
        first, second = nn.Linear(2, 2), nn.Linear(2, 2)
        second.weight = first.weight
        super().__init__(first, nn.Tanh(), second, nn.Tanh(), first, nn.Linear(2, 3))
        self[1].unused = nn.Linear(2, 2)

    def forward(self, signal):
        return super().forward(signal.mT).amax(1)


class Tokens(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.table, self.unused = nn.Embedding(8, 3, **options), nn.Parameter(torch.ones(2))

    def forward(self, signal):
        return self.table((signal[:, 0, :9].abs() * 7.9).long()).mean(1)


class Branching(nn.Module):
    """Its path depends on a value, which vmap cannot follow."""

    def __init__(self):
        super().__init__()
        self.convolution, self.unused = nn.Conv1d(2, 3, 5), nn.Linear(1, 1)

    def forward(self, signal):
        return self.convolution(signal if signal.isfinite().all() else signal.clone()).amax(2)


class Squeezer(Stranger):
    def forward(self, signal):
        return super().forward(signal).squeeze()


class Borrower(nn.Module):
    """It uses a layer's weights without calling the layer."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 3), nn.Linear(3, 3)

    def forward(self, signal):
        return functional.linear(self.first(signal.std(2)), self.second.weight, self.second.bias)


class PerLead(nn.Module):
    """It folds the leads into the batch, where each would be clipped on its own."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(1, 3, 5)

    def forward(self, signal):
        return self.convolution(signal.flatten(0, 1)[:, None]).amax(2).unflatten(0, (-1, 2)).mean(1)


class TimeFirst(nn.Linear):
    def __init__(self):
        super().__init__(2, 3)

    def forward(self, signal):
        return super().forward(signal.permute(2, 0, 1)).amax(0)


class Mixer(nn.Linear):
    """In training, each example moves every other."""

    def __init__(self):
        super().__init__(2, 3)

    def forward(self, signal):
        return super().forward((signal - signal.amax() if self.training else signal).mean(2))


def old_weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return Sequence(nn.utils.weight_norm(nn.Linear(4, 4)))


def tied_beside_a_convolution():
    shared = nn.Linear(4, 4)
    return Sequence(nn.Sequential(shared, nn.Tanh(), shared))


def transformer(dropout=0.0):
    return Sequence(nn.TransformerEncoderLayer(4, 2, 8, dropout, batch_first=True))


# Each with the route that it should take on a CPU.
STRANGERS = {
    "weight norm": (Stranger, "mapped"),
    "old weight norm": (old_weight_norm, "mapped"),
    "two inputs": (TwoInputs, "mapped"),
    "per lead": (PerLead, "mapped"),
    "time first": (TimeFirst, "mapped"),
    "borrower": (Borrower, "mapped"),
    "squeezer": (Squeezer, "mapped"),
    "lstm": (lambda: Sequence(nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True)), "loop"),
    "gru": (lambda: Sequence(nn.GRU(4, 2, 2, batch_first=True, bidirectional=True)), "mapped"),
    "rnn": (lambda: Sequence(nn.RNN(4, 4, batch_first=True)), "mapped"),
    "attention": (lambda: Sequence(nn.MultiheadAttention(4, 2, batch_first=True)), "mapped"),
    "transformer": (transformer, "mapped"),
    "in place": (lambda: Sequence(InPlace(lambda: nn.Conv1d(6, 6, 1))), "mapped"),
    "linear in place": (
        lambda: nn.Sequential(InPlace(lambda: nn.Linear(120, 120)), nn.Flatten(), nn.Linear(240, 3)),
        "linear",
    ),
    "tied": (Tied, "linear"),
    "tied beside a convolution": (tied_beside_a_convolution, "mapped"),
    "embedding": (Tokens, "mapped"),
    "sparse embedding": (lambda: Tokens(sparse=True), "loop"),
    "branching": (Branching, "hooked"),
}
