import numpy as np
import pytest
import torch
from torch import nn

from ecgfed_core import EcgfedError, Observer, RunFolder, load_config, load_model, reopen_data
from ecgfed_core.contracts import Predictions
from ecgfed_core.learning.transfer import initial_network
from ecgfed_core.storage import load_arrays
from tests.support import TINY, train


def weights(result):
    return load_arrays(result.folder / "model.safetensors")[0]


def test_a_head_for_other_classes_keeps_the_rows_that_both_runs_name(finished):
    config, notes = load_config(TINY, overrides={"init_from": str(finished.folder)}), []
    shape = config.shape.model_copy(update={"classes": ["V", "Paced", "n"]})
    before, after = weights(finished), initial_network(config, shape, notes.append).state_dict()
    head = [name for name in before if before[name].shape != after[name].shape]
    assert len(head) == 2 and notes == [
        "The initial model had no output for Paced, so that part starts untrained."
    ]
    for name, old in before.items():
        np.testing.assert_array_equal(
            *((after[name][[0, 2]], old[[2, 0]]) if name in head else (after[name], old))
        )


@pytest.mark.parametrize(
    "protection", [{}, {"transport": "tenseal", "privacy": "opacus"}], ids=["plain", "both"]
)
def test_frozen_weights_neither_change_nor_travel(finished, protection):
    result = train(TINY, {"init_from": str(finished.folder), "freeze": True, "rounds": 1} | protection)
    before, after = weights(finished), weights(result)
    moved = [name for name in before if not np.array_equal(before[name], after[name])]
    assert [len(after[name]) for name in moved] == [5, 5]
    assert result.metrics["traffic"]["weights"] == sum(after[name].size for name in moved)
    assert (
        result.metrics["traffic"]["upload_bytes"] < finished.metrics["traffic"]["upload_bytes"] / 3
        or protection
    )


def test_layers_are_frozen_by_name():
    config = load_config(TINY)
    layer = next(name for name, _ in initial_network(config, config.shape).named_parameters()).split(".")[0]
    network = initial_network(load_config(TINY, overrides={"freeze": layer}), config.shape)
    assert all(own.requires_grad != name.startswith(f"{layer}.") for name, own in network.named_parameters())
    for freeze, message in [([layer[:-1]], f"no layer.*Did you mean '{layer}'"), (["*"], "nothing to train")]:
        with pytest.raises(EcgfedError, match=message):
            initial_network(load_config(TINY, overrides={"freeze": freeze}), config.shape)


class RandomFeatures(nn.Module):
    def __init__(self, shape, mix: bool = False):
        super().__init__()
        self.register_buffer("kernels", torch.randn(len(shape.leads) * shape.samples, 16))
        self.trained_part, self.mix = nn.Linear(16, shape.outputs), mix

    def fixed_features(self, signal):
        features = (signal.flatten(1) @ self.kernels / 30).tanh()
        return features - features.mean(0) * self.mix

    def forward(self, signal):
        return self.trained_part(self.fixed_features(signal))


def test_fixed_features_are_those_of_the_saved_model_and_of_each_example_alone():
    run = {key: value for key, value in TINY.items() if key != "model"} | {"rounds": 1, "adapt": False}
    result = train(run, model=RandomFeatures)
    model = load_model(result.folder, model=RandomFeatures)
    cohort, holding = reopen_data(RunFolder(result.folder), result.config, Observer(), "site-0")
    tested = Predictions.load(result.folder / "sites/site-0/test.safetensors")
    np.testing.assert_allclose(model.predictions(cohort, holding.test).outputs, tested.outputs, atol=1e-4)
    with pytest.raises(EcgfedError, match="mixes the examples"):
        train(run, {"model.mix": True}, model=RandomFeatures)
