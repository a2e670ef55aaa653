"""Whole private runs of networks as users write them."""

import pytest
from torch import nn

from ecgfed_core import EcgfedError
from tests.support import TINY, model_bytes, train

RUN = TINY | {
    "rounds": 1,
    "dataset": {"name": "simulated", "patients": 12, "seconds": 10},
    "partitioner": {"name": "iid", "sites": 2},
    "privacy": {"name": "opacus", "beats_per_patient": 2, "repeatable_noise": True},
}


class Everything(nn.Module):
    recurrent = nn.GRU

    def __init__(self, shape):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(len(shape.leads), 4, 50, 50), nn.ReLU(inplace=True))
        self.memory, self.unused = self.recurrent(4, 4, batch_first=True), nn.Linear(1, 1)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.classifier = nn.Linear(4, shape.outputs)

    def forward(self, signal):
        steps = self.attention(self.memory(self.stem(signal).mT)[0]).mean(1)
        steps += 1
        return self.classifier(steps)


class WithLstm(Everything):
    recurrent = nn.LSTM


class Rescaling(Everything):
    def __init__(self, shape):
        super().__init__(shape)
        self.stem[1].table = nn.Embedding(2, 4, max_norm=1.0)


@pytest.mark.parametrize("network", [Everything, WithLstm])
def test_it_trains_and_repeats_with_or_without_a_fresh_trial(network):
    first, second, start = (train(RUN | {"model": network, "rounds": rounds}) for rounds in (1, 1, 0))
    assert model_bytes(first) == model_bytes(second) != model_bytes(start)


def test_a_layer_that_follows_the_data_is_named_before_any_site_starts(tmp_path):
    with pytest.raises(EcgfedError, match=r"'stem\.1\.table' \(Embedding\)"):
        train(RUN | {"model": Rescaling}, out=tmp_path / "run")
    assert not list(tmp_path.glob("run/sites/*/*.safetensors"))
