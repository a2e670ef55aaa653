import pytest
import torch

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.learning import hardware
from ecgfed_core.learning.hardware import Hardware
from tests.support import TINY, train


@pytest.mark.parametrize(
    ("model", "train", "native", "expected"),
    [
        ("attention_tcn", {}, True, "bf16"),
        ("attention_tcn", {}, False, "fp32"),
        ("attention_tcn", {"precision": "fp32"}, True, "fp32"),
        ("compact", {"batch_size": 8}, True, "fp32"),
        ("compact", {"batch_size": 128}, True, "bf16"),
        ("compact", {"precision": "bf16"}, False, "bf16"),
    ],
)
def test_auto_takes_bf16_only_where_it_gains(monkeypatch, model, train, native, expected):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: native)
    config = load_config({"model": model, "train": {"device": "cpu", **train}})
    assert Hardware.choose(config).precision == expected


def test_a_missing_gpu_is_an_error_not_a_fallback(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(EcgfedError, match="finds no GPU"):
        Hardware.choose(load_config({"train": {"device": "cuda"}}))


def test_a_run_leaves_the_callers_pytorch_as_it_was():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    train(TINY, {"rounds": 1, "train.threads": threads + 1})
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads
