import numpy as np
import pytest
import torch
from torch import nn

from ecgfed_core import EcgfedError, SiteState, load_config
from ecgfed_core.federation.drift import corrected
from ecgfed_core.learning.weights import read_weights, write_weights
from tests.support import TINY, model_bytes, train, train_and_stop

# Each site's loss is curvature / 2 times the squared distance from its own best weight.
CURVATURES, BEST = np.array([1.0, 4.0]), np.array([0.0, 5.0])
STEPS, RATE = 10, 0.05


def federate(aggregator, tmp_path):
    config = load_config(TINY, overrides={"aggregator": aggregator, "train.learning_rate": RATE})
    network, shared = nn.Linear(1, 1, bias=False), np.zeros(1, np.float32)
    states = [SiteState("data") for _ in BEST]
    for number in range(1, 31):
        for site, state in enumerate(states):
            write_weights(network, shared)
            regulariser, drift = corrected(config, network, shared, state, number)
            regularise = regulariser([network.weight])
            for _ in range(STEPS):
                network.weight.grad = CURVATURES[site] * (network.weight.detach() - BEST[site])
                regularise()
                with torch.no_grad():
                    network.weight -= RATE * network.weight.grad
            state.round, state.weights, state.drift = number, read_weights(network), drift
            state.save(tmp_path / "state")
            states[site] = SiteState.load(tmp_path / "state")
        shared = np.mean([state.weights for state in states], 0)
    return shared[0]


def test_it_reaches_the_optimum_of_the_pooled_loss_which_fedavg_misses(tmp_path):
    pooled = np.average(BEST, weights=CURVATURES)
    scaffold = {"name": "scaffold", "strength": 1 / (STEPS * RATE)}
    assert federate(["class_weighted", scaffold], tmp_path) == pytest.approx(pooled, abs=1e-3)
    assert federate("fedavg", tmp_path) < pooled - 0.4


def test_a_resumed_run_has_the_drift_of_an_unbroken_one(tmp_path):
    run = TINY | {"aggregator": "scaffold"}
    train_and_stop(run, None, 2, tmp_path / "run")
    assert model_bytes(train(tmp_path / "run", resume=True)) == model_bytes(train(run))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"aggregator": ["scaffold", "fedavgm"]}, "that of aggregator 'fedavgm' is not"),
        ({"aggregator": ["median", "scaffold"]}, "that of aggregator 'median' is not"),
        ({"aggregator": {"name": "scaffold", "fraction": 0.5}}, "every site must train"),
        (
            {"aggregator": "scaffold", "privacy": {"name": "opacus", "epsilon": 1.0, "noise": "shared"}},
            "shared noise has none",
        ),
    ],
)
def test_it_is_refused_where_the_corrections_would_not_cancel(overrides, words):
    with pytest.raises(EcgfedError, match=words):
        load_config({"task": "multilabel"}, overrides=overrides)
