"""Every registry run and every file in examples/ trains, cut down to a few records and one round."""

import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from ecgfed_core import Catalog, EcgfedError, load_config
from ecgfed_plugins.commands.sweep.sweeping import plan_sweep
from tests.support import TINY, history, train

ROOT = Path(__file__).parents[1]
RUNS = tomllib.loads((ROOT / "registry.toml").read_text())["runs"]
EXAMPLES = sorted((ROOT / "examples").iterdir())
FEW = {
    "simulated": {"patients": 30, "seconds": 20},
    "mitdb": {"records": ["100", "106", "119", "208", "209", "213"]},
    "brugada_huca": {"per_class": 10},
    "ptbxl": {"per_class": 5},
    "cinc": {"per_class": 5},
    "challenge2021": {"sites": ["cpsc_2018"]},
}
SMALL = {"attention_tcn": {"filters": 4, "blocks": 1, "kernel": 4}, "resnet18": {"pretrained": False}}


def check_trains(config, request):
    table = config.table()
    if not config.dataset.is_simulated():
        request.getfixturevalue("real_data")
    datasets = [own.table() | FEW[own.name] for own in config.dataset.members()]
    if config.model.name == "attention_tcn":
        datasets[0]["records"] = ["208"]
    shorter = {
        "dataset": datasets,
        "model": table["model"] | SMALL.get(config.model.name, {}),
        "rounds": 1,
        "train.epochs": 1,
        "runtime.workers": 1,
        "report": False,
        **({"split.folds": 2} if config.split.folds else {}),
    }
    result = train(table, shorter)
    test = result.metrics["test"]
    assert test[next(iter(config.task.score_titles))] >= 0
    assert result.metrics["classes"] == config.shape.classes
    assert (result.metrics["privacy"] is None) == (config.privacy.promise() is None)
    assert config.split.folds or history(result, "all")[0]["status"] == "combined"


@contextmanager
def refused_only_without_data(request):
    """A run that promises an epsilon per patient is refused on the data that it would download."""
    try:
        yield
    except EcgfedError:
        request.getfixturevalue("real_data")
        raise


@pytest.mark.parametrize("name", RUNS)
def test_a_registry_run_trains(name, request):
    with refused_only_without_data(request):
        config = load_config(name)
    check_trains(config, request)


@pytest.mark.parametrize("path", [path for path in EXAMPLES if path.is_file()], ids=lambda path: path.name)
def test_an_example_is_valid_throughout_and_its_ends_train(path, request):
    is_sweep = "sweep" in tomllib.loads(path.read_text())
    with refused_only_without_data(request):
        configs = list(plan_sweep(path, None, {}, Catalog()).values()) if is_sweep else [load_config(path)]
    for config in configs[:: max(1, len(configs) - 1)]:
        check_trains(config, request)


def test_the_third_party_package_trains():
    """`.ci/packaging` installs it, and runs its own tests."""
    (package,) = (path for path in EXAMPLES if path.is_dir())
    own = {"plugin_files": [str(package / "ecgfed_krum" / "__init__.py")], "aggregator": "krum"}
    assert train(TINY, own | {"partitioner.sites": 5, "rounds": 5}).metrics["test"]["accuracy"] > 0.8
