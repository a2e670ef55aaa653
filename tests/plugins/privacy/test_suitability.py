import random

import pytest
import torch
from torch import nn

from ecgfed_core import EcgfedError
from ecgfed_plugins.privacy.clipping import clipper_for
from ecgfed_plugins.privacy.suitability import problems_of
from tests.plugins.privacy.strangers import Sequence, Tokens

SIZES = [(2, 120)]


class Centring(nn.Module):
    """It keeps a running mean, in a buffer or in a plain attribute."""

    def __init__(self, in_buffer):
        super().__init__()
        if in_buffer:
            self.register_buffer("mean", torch.zeros(()))
        else:
            self.mean = 0.0

    def forward(self, steps):
        self.mean = 0.9 * self.mean + 0.1 * steps.detach().mean()
        return steps - self.mean


class Held(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("network", "said"),
    [
        (Sequence(nn.BatchNorm1d(6)), r"layer 'layer' \(BatchNorm1d\) uses statistics .* GroupNorm"),
        (Sequence(nn.BatchNorm1d(6).requires_grad_(False)), "statistics of the whole batch"),
        (Sequence(Held(6, track_running_stats=False)), "statistics of the whole batch"),
        (Sequence(nn.Sequential(*(nn.BatchNorm1d(6) for _ in range(5)))), "'layer.2' and 2 more"),
        (Sequence(nn.InstanceNorm1d(6, track_running_stats=True)), "'layer' .* track_running_stats=False"),
        (Tokens(max_norm=100.0), r"'table' \(Embedding\) .* Remove max_norm"),
        (Sequence(Centring(in_buffer=True)), r"'layer' \(Centring\) changes 'mean'"),
        (Sequence(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))), "'layer.* changes '_[uv]'"),
        (Sequence(Centring(in_buffer=False)), "Keep no state between calls"),
        (Sequence(Calling(lambda steps: steps * random.random())), "from PyTorch alone"),
        (Sequence(Calling(lambda steps: steps + steps[1])), r"one example alone.*IndexError"),
        (Sequence(nn.Identity()).requires_grad_(False), "no weight to train"),
    ],
)
def test_what_cannot_work_is_refused_by_name_and_left_as_it_was(network, said):
    state, draws = (
        {key: own.clone() for key, own in network.eval().state_dict().items()},
        torch.get_rng_state(),
    )
    assert len(problems_of(network, SIZES)) == 1
    with pytest.raises(EcgfedError, match=said), clipper_for(network, SIZES, 1, 1.0):
        pass
    torch.testing.assert_close(dict(network.state_dict()), state, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), draws) and not any(own.training for own in network.modules())


@pytest.mark.parametrize("layer", [Held(6), nn.InstanceNorm1d(6, affine=True), nn.Dropout(), nn.LayerNorm(4)])
def test_fixed_statistics_and_an_examples_own_are_allowed(layer):
    assert problems_of(Sequence(layer), SIZES) == []
