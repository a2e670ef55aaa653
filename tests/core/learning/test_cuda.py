import pytest
import torch

from ecgfed_core import Catalog
from tests.support import TINY, model_bytes, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    "privacy", ["none", {"name": "opacus", "repeatable_noise": True}], ids=["plain", "private"]
)
@pytest.mark.parametrize("model", Catalog().plugins["model"])
def test_every_model_trains_repeatably(model, privacy):
    run = TINY | {"model": model, "privacy": privacy, "rounds": 2, "train": {}}
    first, second = train(run), train(run)
    assert {site["device"] for site in first.metrics["sites"].values()} == {"cuda"}
    assert model_bytes(first) == model_bytes(second) != model_bytes(train(run, {"rounds": 0}))


def test_workers_and_the_cpu_agree_with_one_process():
    alone = train(TINY)
    assert model_bytes(train(TINY, {"runtime.workers": 3})) == model_bytes(alone)
    on_cpu = train(TINY, {"train.device": "cpu"}).metrics["test"]["accuracy"]
    assert alone.metrics["test"]["accuracy"] == pytest.approx(on_cpu, abs=0.02)
