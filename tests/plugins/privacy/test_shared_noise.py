from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from torch import nn

from ecgfed_core import EcgfedError, RefusedMessageError, load_config, load_model
from ecgfed_core.contracts import FULL_BATCH, LocalTraining, Plan
from ecgfed_core.data.examples import Examples
from ecgfed_core.federation.link import Link
from ecgfed_core.federation.messages import Change, Report
from ecgfed_core.federation.replica import Replica
from ecgfed_core.federation.site import Site
from ecgfed_core.storage import load_arrays
from ecgfed_core.testing.samples import sample_cohort
from ecgfed_plugins.aggregator.fedavg import FedAvg
from ecgfed_plugins.privacy.entropy import Entropy
from ecgfed_plugins.privacy.opacus import Opacus
from ecgfed_plugins.transport.homomorphic import Homomorphic
from tests.support import TINY, history, train

SHARED = TINY | {
    "rounds": 2,
    "dataset": {"name": "simulated", "patients": 30, "seconds": 10},
    "partitioner": {"name": "iid", "sites": 5},
    "model": {"name": "spectral_mlp", "hidden": 8},
    "privacy": {"name": "opacus", "noise": "shared", "epsilon": 8.0, "clip": 0.5, "repeatable_noise": True},
    "train": {"learning_rate": 0.3, "precision": "fp32"},
    "transport": "tenseal",
}


def exact_epsilon(noise_multiplier, steps, delta, **_):
    """The analytic Gaussian mechanism (Balle and Wang, 2018)."""
    mu, cdf = np.sqrt(steps) / noise_multiplier, stats.norm.cdf
    return optimize.brentq(lambda e: cdf(mu / 2 - e / mu) - np.exp(e) * cdf(-mu / 2 - e / mu) - delta, 0, 99)


def flat(result):
    return np.concatenate(
        [own.ravel() for own in load_arrays(result.folder / "model.safetensors")[0].values()]
    )


def test_without_their_noise_shared_and_local_runs_take_the_same_steps(monkeypatch):
    monkeypatch.setattr(Entropy, "normal", lambda entropy, count, device: torch.zeros(count))
    monkeypatch.setattr(Entropy, "exact_normal", lambda entropy, count: np.zeros(count))
    monkeypatch.setattr(Entropy, "integers", lambda entropy, count: np.arange(count))
    shared = train(SHARED)
    local = train(shared.folder, {"privacy.noise": "local", "transport": "plain"})
    assert np.abs(flat(shared) - flat(train(shared.folder, {"rounds": 0}))).max() > 0.01
    np.testing.assert_allclose(flat(shared), flat(local), atol=1e-6)
    with pytest.raises(EcgfedError, match="no local model"):
        load_model(shared.folder, site="site-0")


@pytest.mark.parametrize(
    ("dropouts", "colluding", "sharers"), [(0, 1, 19), (4, 6, 10), (30, 1, 2), (1, 50, 1)]
)
def test_the_sites_that_must_be_left_add_the_whole_noise(tmp_path, dropouts, colluding, sharers):
    cohort = sample_cohort(tmp_path, patients=4)
    counts = np.eye(3, dtype=int)[cohort.targets]
    plan = Plan(
        cohort.targets, cohort.patients, 3, 9, 1, FULL_BATCH, 0, cohort.records, counts, "beat", sites=20
    )
    options = {"noise": "shared", "dropouts": dropouts, "colluding": colluding, "repeatable_noise": True}
    guard, network = (
        Opacus(clip=3.0, **options).guard(plan, {}),
        nn.Sequential(nn.Flatten(), nn.Linear(240, 99)),
    )
    examples = Examples(cohort, np.arange(len(counts)), ["signal"])
    training = LocalTraining(network, examples, lambda logits, _: 0 * logits.sum(1), nullcontext, None)
    noise = guard.noised_sum(training)[network[1].weight]
    assert noise.dtype == torch.float64
    assert noise.std() * sharers**0.5 == pytest.approx(guard.spent().noise_multiplier, rel=0.02)
    # The size and the counts leave outside the sum, so they carry the whole noise.
    alone = Opacus(repeatable_noise=True).guard(replace(plan, sites=1), {})
    assert (guard.size(), guard.class_counts()) == (alone.size(), alone.class_counts())


class Crash(BaseException):
    pass


def test_too_few_are_never_summed_and_epsilon_holds_through_dropouts_and_a_crash(monkeypatch):
    follow, send, add, encode = Site.follow, Link.send, Homomorphic.add, Homomorphic.encode
    away, sums, terms, reports = {1: {"site-0"}, 2: {"site-0", "site-1"}}, [], [], []

    def absent(site, number, sealed):
        return b"" if site.name in away.get(number, ()) else follow(site, number, sealed)

    def crashing(link, content, number, recipient):
        if isinstance(content, Report):
            reports.append(content)
            if (link._party, number) == ("site-2", 3):
                again.append(terms[-1])
                if len(again) == 1:
                    raise Crash
        return send(link, content, number, recipient)

    again = []
    monkeypatch.setattr(Site, "follow", absent)
    monkeypatch.setattr(Link, "send", crashing)
    monkeypatch.setattr(Homomorphic, "add", lambda own, parts: sums.append(len(parts)) or add(own, parts))
    monkeypatch.setattr(Homomorphic, "encode", lambda own, *term: terms.append(term) or encode(own, *term))
    changes = {"rounds": 3, "privacy.repeatable_noise": False, "split.validation": 0.5}
    with pytest.raises(Crash):
        train(SHARED, changes, out="run")
    result = train(SHARED, changes, out="run", resume=True)
    assert sums == [4, 5] and [row["status"] for row in history(result, "all")][1] == "skipped"
    assert {share for _, share in terms} == {1 / 5}
    np.testing.assert_array_equal(again[0][0], again[1][0])
    assert all(own.train_loss is None and not (own.health and own.health.local_skill) for own in reports)
    sites = result.metrics["privacy"]["sites"]
    assert [own["steps"] for own in sites.values()] == [2, 3, 4, 4, 4]
    for spent in sites.values():
        assert spent["epsilon"] == pytest.approx(exact_epsilon(**spent), rel=1e-4)
    assert 7.9 < result.metrics["privacy"]["epsilon"] <= 8


def test_a_site_does_not_decrypt_a_sum_of_too_few(tmp_path):
    replica = Replica(tmp_path, np.ones(1, bool), FedAvg(), None, fewest_sites=4)
    start = Change(round=0, payload=bytes(4))
    with pytest.raises(RefusedMessageError, match="enough noise"):
        replica.catch_up([start, Change(round=1, payload=b"sum", sites=3)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transport": "rsa4096"}, "no one may read a single update"),
        ({"train.epochs": 2, "train.batch_size": 8}, 'Set train.batch_size = "all", train.epochs = 1'),
        ({"aggregator": "class_weighted"}, "needs all alike"),
        ({"aggregator.fraction": 0.6}, "takes 4 sites in each round"),
    ],
)
def test_what_would_leave_too_little_noise_is_refused(change, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(SHARED, overrides=change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transport.bound": 0.5}, "Raise"),
        ({"transport": {"scheme": "ckks", "bound": 1e4}, "privacy.epsilon": 99.0}, "too coarsely"),
    ],
)
def test_a_grid_that_could_tell_of_one_term_is_refused(change, message):
    with pytest.raises(EcgfedError, match=message):
        train(SHARED, change)
