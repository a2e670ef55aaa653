"""Each aggregator in whole runs."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks import faults
from ecgfed_core import Checkpoint, EcgfedError, RunFolder, load_config, load_model
from ecgfed_core.contracts import Aggregator
from ecgfed_core.learning.weights import read_weights
from tests.support import TINY, history, hooks_for, model_bytes, stored_weights, train, train_and_stop

SUMMING = ["class_weighted", "fedprox", "fedadam", "scaffold"]
SORTING = [{"name": "median"}, {"name": "trimmed_mean", "beta": 0.34}]
DP = {
    "model": "spectral_mlp",
    "privacy": {"name": "opacus", "epsilon": 8.0, "unit": "beat", "repeatable_noise": True},
    "rounds": 1,
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return cache(lambda name: train(TINY, {"aggregator": name}, out=tmp_path_factory.mktemp(name)))


def weights_of(result):
    return read_weights(load_model(result.folder).network)


def local_models(result):
    return [stored_weights(path) for path in sorted(result.folder.glob("sites/*/local.safetensors"))]


@pytest.mark.parametrize("name", SUMMING)
def test_it_learns_a_model_of_its_own(name, plain, finished):
    assert plain(name).metrics["validation"]["accuracy"] > 0.7
    assert model_bytes(plain(name)) != model_bytes(finished)


@pytest.mark.parametrize("aggregator", SORTING, ids=str)
def test_of_three_sites_the_middle_one_decides_each_weight(aggregator):
    result = train(TINY, {"aggregator": aggregator})
    np.testing.assert_allclose(weights_of(result), np.median(local_models(result), 0), atol=1e-6)
    assert result.metrics["validation"]["accuracy"] > 0.7


@pytest.mark.parametrize("aggregator", SORTING, ids=str)
def test_sorting_is_refused_under_encryption(aggregator):
    with pytest.raises(EcgfedError, match=rf"'{aggregator['name']}' needs updates.*'tenseal' rules out"):
        load_config(TINY, overrides={"aggregator": aggregator, "transport": "tenseal"})


@pytest.mark.parametrize("name", SUMMING)
def test_encryption_gives_the_plain_model(name):
    # Under Adam at the sites, a gradient near zero would blow rounding up into a whole step.
    changes = {"aggregator": name, "rounds": 2, "train.optimizer": "sgd"}
    encrypted = train(TINY, changes | {"transport": {"name": "tenseal", "scheme": "ckks"}})
    np.testing.assert_allclose(weights_of(encrypted), weights_of(train(TINY, changes)), atol=1e-5)


@pytest.mark.parametrize("name", SUMMING)
def test_it_resumes_to_the_same_model(name, plain):
    train_and_stop(TINY, {"aggregator": name}, after_round=2, out="run")
    assert model_bytes(train(Path("run"), resume=True)) == model_bytes(plain(name))


@pytest.mark.parametrize("name", [*SUMMING, "median", "trimmed_mean"])
def test_a_site_with_shuffled_labels_is_suspended(name):
    changes = {
        "aggregator": name,
        "rounds": 5,
        "dataset.patients": 60,
        "train.epochs": 1,
        "transport": "plain",
        "report": False,
        "runtime": {"name": "faulty", "fault": "shuffled", "workers": 1},
    }
    result = train("quickstart", changes, plugins=[faults])
    assert [site for site, own in result.metrics["sites"].items() if own["suspended_rounds"]] == ["site-1"]
    assert history(result, "all")[-1]["reason"] == "4 sites"


def test_under_dp_the_pull_shortens_updates_and_spends_nothing():
    free, pulled = (train(TINY, DP | {"aggregator": {"name": "fedprox", "mu": mu}}) for mu in (0, 10))
    start = weights_of(train(TINY, DP | {"rounds": 0}))
    assert np.linalg.norm(weights_of(pulled) - start) < np.linalg.norm(weights_of(free) - start) / 2
    assert pulled.metrics["privacy"] == free.metrics["privacy"]


def test_under_dp_sites_are_weighted_and_adjusted_by_their_noised_counts(monkeypatch):
    changes, given = DP | {"aggregator": "class_weighted", "loss": "adjusted_ce"}, []
    loss = type(load_config(TINY, overrides=changes).loss)
    build = loss.build_at_site
    monkeypatch.setattr(loss, "build_at_site", lambda *all: given.append(all[2].tolist()) or build(*all))
    result = train(TINY, changes)
    sites = [
        own.introduction for own in Checkpoint.load(RunFolder(result.folder).checkpoint).members.values()
    ]
    counts, noise = np.array([own.class_counts for own in sites]), sites[0].counts_noise
    assert (counts % 1).any()
    # Below its noise, a count is raised to it: a site's own for its loss, and the sum for the weights.
    np.testing.assert_allclose(sorted(given), sorted(counts.clip(noise).tolist()), rtol=1e-6)
    weights = (counts.clip(0) / counts.sum(0).clip(noise * 3**0.5)).sum(1)
    expected = np.average(local_models(result), 0, weights)
    np.testing.assert_allclose(weights_of(result), expected, atol=1e-6)


def test_an_aggregator_may_weigh_by_size_alone():
    class Equal(Aggregator):
        name = "equal"

        def weight(self, size):
            return 1

    result = train(TINY, {"aggregator": "equal", "rounds": 1}, plugins=hooks_for(Equal))
    model = stored_weights(result.folder / "server" / "global.safetensors")
    np.testing.assert_allclose(model, np.mean(local_models(result), 0), atol=1e-6)
