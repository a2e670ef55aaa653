import pytest
import torch

from ecgfed_core import Catalog
from tests.support import TINY, model_bytes, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RECORDS = {"dataset": {"name": "simulated", "patients": 120}, "partitioner": "by_site"}
RECORD_MODELS = {
    "strip_cnn": "strip_cnn",
    "measures": "measures",
    "beat_shape": "beat_shape",
    "resnet1d": {"name": "resnet1d", "depth": 18},
}
TASKS = {
    "single_label": {
        "task": {"examples": "records"},
        "dataset": RECORDS["dataset"] | {"task": "diagnosis"},
    },
    "multilabel": {"task": "multilabel"},
    "regression": {"task": "regression"},
}
RUNS = {
    **{
        model: {"model": model}
        for model in Catalog().plugins["model"]
        if model not in ("measures", "beat_shape")
    },
    **{
        f"{task} {name}": RECORDS | keys | {"model": model}
        for task, keys in TASKS.items()
        for name, model in RECORD_MODELS.items()
    },
}


@pytest.mark.parametrize(
    "privacy", ["none", {"name": "opacus", "repeatable_noise": True}], ids=["plain", "private"]
)
@pytest.mark.parametrize("name", RUNS)
def test_every_model_and_task_trains_repeatably(name, privacy):
    run = TINY | RUNS[name] | {"privacy": privacy, "rounds": 2, "train": {}}
    first, second = train(run), train(run)
    assert {site["device"] for site in first.metrics["sites"].values()} == {"cuda"}
    assert model_bytes(first) == model_bytes(second) != model_bytes(train(run, {"rounds": 0}))


def test_workers_and_the_cpu_agree_with_one_process():
    alone = train(TINY)
    assert model_bytes(train(TINY, {"runtime.workers": 3})) == model_bytes(alone)
    on_cpu = train(TINY, {"train.device": "cpu"}).metrics["test"]["accuracy"]
    assert alone.metrics["test"]["accuracy"] == pytest.approx(on_cpu, abs=0.02)


@pytest.mark.parametrize(
    ("task", "score", "tolerance"), [("multilabel", "macro_auroc", 0.02), ("regression", "mae", 0.5)]
)
def test_whole_records_score_as_on_the_cpu(task, score, tolerance):
    # The two devices draw different random numbers, so training must use none.
    model = {"name": "strip_cnn", "augment": False, "dropout": 0.0}
    run = TINY | RECORDS | TASKS[task] | {"model": model, "train": {"precision": "fp32"}}
    on_gpu, on_cpu = (train(run, {"train.device": own}).metrics["test"][score] for own in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, abs=tolerance)
