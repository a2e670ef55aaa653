import re
import shutil
import warnings
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from scipy import stats
from torch import nn

from benchmarks import faults
from benchmarks.parties import write_hospitals
from ecgfed_core import EcgfedError, api, load_config, load_model
from ecgfed_core.contracts import FULL_BATCH, LocalTraining, Plan
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.split import deal_sites
from ecgfed_core.federation.link import Link
from ecgfed_core.federation.messages import Report
from ecgfed_core.federation.site_state import SITE_STATE, SiteState
from ecgfed_core.observer import Observer
from ecgfed_core.testing import PrivacySuite
from ecgfed_core.testing.samples import sample_cohort
from ecgfed_plugins.privacy.account import Account
from ecgfed_plugins.privacy.accounting import noise_for
from ecgfed_plugins.privacy.entropy import Entropy
from ecgfed_plugins.privacy.opacus import Opacus
from tests.support import TINY, history, model_bytes, train

PRIVATE = TINY | {"model": "spectral_mlp", "privacy": {"name": "opacus", "unit": "beat", "epsilon": 2.0}}


class TestByPatient(PrivacySuite):
    plugin = Opacus(epsilon=8, repeatable_noise=True)


class TestByRecord(PrivacySuite):
    plugin = Opacus(epsilon=8, unit="record", repeatable_noise=True)


class TestByBeat(PrivacySuite):
    plugin = Opacus(unit="beat", repeatable_noise=True)


def independent_epsilon(noise_multiplier, sample_rate, steps, delta, **_):
    """The estimate of Opacus's PRV accountant, which gives it with its margin of error added."""
    accountant, margin = PRVAccountant(), 0.02
    accountant.history = [(noise_multiplier, sample_rate, steps)]
    with warnings.catch_warnings(action="ignore"):
        return accountant.get_epsilon(delta, eps_error=margin) - margin


def test_entropy_is_normal_uniform_and_uncorrelated():
    entropy = Entropy(bytes(32))
    normal = entropy.normal(200_001).numpy()
    assert len(normal) == 200_001 and stats.kstest(normal, "norm").pvalue > 0.01
    assert stats.kstest(entropy.uniform(100_000), "uniform").pvalue > 0.01
    assert abs(np.corrcoef(normal[:100_000] ** 2, normal[100_001:] ** 2)[0, 1]) < 0.01


@pytest.fixture
def site(tmp_path):
    cohort = sample_cohort(tmp_path, patients=100)
    plan = Plan(
        cohort.targets,
        cohort.patients,
        3,
        2,
        40,
        20,
        0,
        cohort.records,
        np.eye(3, dtype=int)[cohort.targets],
        "beat",
    )
    network = nn.Sequential(nn.Flatten(), nn.Linear(240, 3))
    examples = Examples(cohort, np.arange(len(plan.labels)), ["signal"])
    return plan, LocalTraining(network, examples, nn.CrossEntropyLoss(reduction="none"), nullcontext, None)


def test_whole_patients_are_poisson_sampled_and_every_step_is_counted(site, monkeypatch):
    plan, lesson = site
    batches, index = [], lesson.examples.index
    monkeypatch.setattr(lesson.examples, "index", lambda rows: batches.append(rows) or index(rows))
    guard = Opacus(epsilon=200, beats_per_patient=4, repeatable_noise=True).guard(plan, ledger := {})
    assert len(list(guard.gradients(lesson))) == ledger["steps"] == 200 < guard.spent().steps
    owners = [plan.patients[rows].reshape(-1, 4) for rows in batches]
    assert all((rows == rows[:, :1]).all() and len(set(rows[:, 0])) == len(rows) for rows in owners)
    sizes = [len(rows) for rows in owners]
    assert np.mean(sizes) == pytest.approx(20, abs=1) and np.var(sizes) == pytest.approx(16, rel=0.3)
    assert len(set(np.concatenate(batches))) > 0.99 * len(plan.labels)


@pytest.mark.parametrize("batch_size", [1, 20])
def test_the_noise_is_as_reported_even_on_an_empty_batch(site, batch_size):
    plan, lesson = site
    guard = Opacus(clip=3.0, repeatable_noise=True).guard(replace(plan, batch_size=batch_size), {})
    steps = guard.gradients(replace(lesson, loss=lambda logits, labels: 0 * logits.sum(1)))
    noise = torch.stack([lesson.network[1].weight.grad.clone() for _ in islice(steps, 30)])
    assert noise.std() == pytest.approx(guard.spent().noise_multiplier * 3 / batch_size, rel=0.03)
    assert noise.flatten(1).std(1).min() > 0.8 * noise.std()


def test_class_counts_are_noised_paid_for_and_near_the_truth(site):
    plan, _ = site
    guard = Opacus(unit="beat", epsilon=8, repeatable_noise=True).guard(replace(plan, batch_size=200), {})
    np.testing.assert_allclose(guard.class_counts(), np.bincount(plan.labels), rtol=0.15)
    assert guard.spent().epsilon == pytest.approx(0.03 * 8)
    by_patient = Opacus(epsilon=8, repeatable_noise=True).guard(plan, {})
    assert sum(by_patient.class_counts()) == pytest.approx(100, rel=0.3)


def test_the_size_and_counts_carry_the_laplace_noise_that_is_charged(site):
    plan, _ = site
    plugin = Opacus(epsilon=10, noise_multiplier=5, repeatable_noise=True)
    guards = [plugin.guard(replace(plan, seed=seed), {}) for seed in range(600)]
    exact = sum(
        np.bincount(plan.labels[plan.patients == own], minlength=3) / np.sum(plan.patients == own)
        for own in range(100)
    )
    noise = np.array([guard.class_counts() for guard in guards]) - exact
    scale = 1 / guards[0].spent().epsilon
    assert stats.kstest(noise[:, exact.argmax()], "laplace", (0, scale)).pvalue > 0.01
    assert np.std([guard.size()[0] for guard in guards]) == pytest.approx(scale * 6**0.5, rel=0.12)


@pytest.mark.parametrize("batch_size", [20, FULL_BATCH], ids=["laplace", "gaussian"])
def test_counts_of_several_labels_are_unbiased_and_noised_for_all_that_a_patient_adds(site, batch_size):
    plan, _ = site
    # Four labels, of which the last is recorded for every other patient and the first is never present.
    labels = np.stack([0 * plan.patients, plan.patients % 3, plan.patients % 5, plan.patients % 2], 1) > 0
    counts = np.hstack([labels, ~labels & (np.arange(4) < 3)]).astype(int)
    plan = replace(plan, counts=counts, classes=8, most_counts=4, batch_size=batch_size, epochs=20)
    plugin = Opacus(epsilon=10, noise_multiplier=12, repeatable_noise=True)
    guards = [plugin.guard(replace(plan, seed=seed), {}) for seed in range(300)]
    errors = np.array([guard.class_counts() for guard in guards]) - [0, 66, 80, 50, 100, 34, 20, 0]
    assert np.abs(errors.mean(0)).max() < 4 * errors.std() / 300**0.5
    sizes = np.array([guard.size()[0] for guard in guards])
    assert sizes.mean() == pytest.approx(100, abs=2.5)
    spent = guards[0].spent()
    if batch_size == FULL_BATCH:
        # A patient moves the size by 1 and the counts by 2 at most; squared signals over noises add up.
        assert 1 / sizes.var() + 4 / errors.var() == pytest.approx(spent.steps / 12**2, rel=0.1)
    else:
        assert np.abs(errors).mean() == pytest.approx(4 / spent.epsilon, rel=0.1)


def test_full_batches_are_charged_soundly_wherever_they_stop(site):
    plan, lesson = site
    plugin = Opacus()
    guard = plugin.guard(replace(plan, batch_size=FULL_BATCH, epochs=1, rounds=3), ledger := {})
    for done in range(3):
        spent = guard.spent().model_dump()
        assert (spent["sample_rate"], spent["steps"]) == (1, 1 + done)
        early = min(1, independent_epsilon(**spent | {"delta": 0.05e-5 / 3}))
        assert plugin.cost(ledger).epsilon == pytest.approx(early, rel=5e-3) and not guard.exhausted()
        assert len(list(guard.gradients(lesson))) == 1
    assert guard.exhausted() and plugin.cost(ledger) == plugin.promise()
    assert independent_epsilon(**guard.spent().model_dump() | {"delta": 0.95e-5}) == pytest.approx(
        1, rel=5e-3
    )


def test_too_little_noise_for_full_batches_is_refused_before_the_counts(site):
    with pytest.raises(EcgfedError, match="within one round"):
        Opacus(noise_multiplier=1).guard(replace(site[0], batch_size=FULL_BATCH), ledger := {})
    assert "class_counts" not in ledger


def test_a_release_has_the_noise_of_the_whole_promise():
    plugin = Opacus(epsilon=2)
    first, second = (plugin.release(np.full(20_000, 5.0), "test") for _ in range(2))
    assert first.mean() == pytest.approx(5, abs=0.1) and abs(np.corrcoef(first, second)[0, 1]) < 0.05
    assert independent_epsilon(first.std(), 1.0, 1, 1e-5) == pytest.approx(2, rel=0.04)


def test_every_setting_follows_from_the_released_size_alone(site):
    plan, lesson = site
    Opacus().guard(plan, ledger := {})
    lesson, seen = replace(lesson, loss=lambda logits, labels: 0 * logits.sum(1)), []
    for kept in (plan.patients >= 0, plan.patients > 0, plan.patients < 0):
        fewer = replace(plan, labels=plan.labels[kept], patients=plan.patients[kept], epochs=1)
        guard = Opacus(repeatable_noise=True).guard(fewer, dict(ledger))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Entropy, "normal", lambda entropy, count, device: torch.ones(count))
            noise = [lesson.network[1].bias.grad.tolist() for _ in guard.gradients(lesson)]
        seen.append((guard.size(), guard.class_counts(), guard.spent(), noise))
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize(
    ("epsilon", "rate", "round_steps", "rounds"), [(1, 0.04, 80, 4), (8, 1.0, 1, 3), (0.5, 0.3, 3, 1)]
)
def test_a_run_is_charged_soundly_wherever_it_stops(epsilon, rate, round_steps, rounds):
    """The deltas of all the places at which it can stop add up to the one that is charged."""
    plugin, account = Opacus(epsilon=epsilon), Account(ledger := {}, epsilon, 1e-5)
    account.open(rate, round_steps, rounds, None, counts := 0.05 * epsilon)
    assert (plugin.cost(ledger).epsilon, plugin.cost(ledger).delta) == (counts, 0)
    for _ in range(rounds):
        assert account.allows(round_steps)
        ledger["steps"] += round_steps
        cost, (spent, steps) = plugin.cost(ledger), account.spent()
        delta = 0.95e-5 if cost.epsilon == epsilon else 0.05e-5 / rounds
        assert counts + 0.995 * independent_epsilon(**ledger, delta=delta) <= cost.epsilon <= epsilon
        assert independent_epsilon(**ledger | {"steps": steps}, delta=1e-5) == pytest.approx(spent, rel=5e-3)
        assert counts + 0.995 * independent_epsilon(**ledger, delta=1e-5) <= spent <= epsilon
    assert spent > 0.99 * epsilon and not account.allows(round_steps)


def test_a_run_begun_with_its_true_size_goes_on_as_it_was_planned(site):
    plan, lesson = site
    plugin, noise = Opacus(), noise_for(1.0, 0.2, 408, 1e-5)
    guard = plugin.guard(plan, ledger := {"noise_multiplier": noise, "sample_rate": 0.2, "steps": 208})
    assert guard.size() == (100, "patient") and not guard.exhausted()
    assert len(list(guard.gradients(lesson))) == 200 and guard.exhausted()
    assert guard.spent().steps == 408 and 0.999 < guard.spent().epsilon <= 1
    assert plugin.cost(ledger) == plugin.promise()


def test_dropout_has_a_whole_state_of_its_own(site):
    plan, lesson = site
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        next(steps := Opacus().guard(plan, {}).gradients(lesson))
        steps.close()
        drawn, seed = torch.rand(5000), torch.initial_seed()
        assert stats.kstest(drawn, "uniform").pvalue > 1e-6
        assert not torch.equal(drawn, torch.rand(5000, generator=torch.Generator().manual_seed(seed)))
        draws.append(drawn)
    assert not torch.equal(*draws)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(2), nn.InstanceNorm1d(2, track_running_stats=True)])
def test_statistics_of_the_data_are_refused(site, layer):
    plan, lesson = site
    with pytest.raises(EcgfedError, match="statistics"):
        list(
            Opacus().guard(plan, {}).gradients(replace(lesson, network=nn.Sequential(layer, lesson.network)))
        )


def check_accounts(result, budget=2.0):
    privacy = result.metrics["privacy"]
    for name, spent in privacy["sites"].items():
        assert spent["epsilon"] == pytest.approx(independent_epsilon(**spent), rel=5e-3)
        ledger = SiteState.load(result.folder / "sites" / name / SITE_STATE).guard
        of_steps = independent_epsilon(**spent | {"steps": ledger["steps"]})
        assert spent["epsilon"] > ledger["counts_epsilon"] + 0.995 * of_steps
    assert privacy["epsilon"] == max(spent["epsilon"] for spent in privacy["sites"].values()) <= budget


def test_a_run_spends_its_budget_and_releases_no_training_statistics():
    by_beat = {"split": {"by": "beat", "validation": 0.3}}
    first, second = (train(PRIVATE, by_beat) for _ in range(2))
    check_accounts(first)
    assert first.metrics["privacy"]["epsilon"] > 1.98 and first.metrics["privacy"]["guaranteed"]
    assert model_bytes(first) != model_bytes(second)
    assert (
        first.metrics["sites"]["site-0"]["class_counts"] != second.metrics["sites"]["site-0"]["class_counts"]
    )
    rows = history(first, "site-0")
    assert [(row["train_loss"], row["epsilon_unit"]) for row in rows] == [("", "beat")] * 3
    # The first probe is of the initial model, so it would differ if it read the training beats.
    plain = train(PRIVATE, by_beat | {"privacy": "none"})
    assert rows[0]["skill"] and rows[0]["skill"] != history(plain, "site-0")[0]["skill"]


def test_repeatable_noise_repeats_and_says_that_it_protects_nothing():
    first, second = (train(PRIVATE, {"privacy.repeatable_noise": True}) for _ in range(2))
    assert model_bytes(first) == model_bytes(second)
    assert not first.metrics["privacy"]["guaranteed"] and "NO privacy guarantee" in str(
        first.metrics["notes"]
    )


class Crash(BaseException):
    pass


def test_a_repeated_round_is_on_the_ledger_and_releases_nothing_new(monkeypatch):
    send, released = Link.send, []

    def crashing(link, content, number, recipient):
        if isinstance(content, Report) and (link._party, number) == ("site-1", 2):
            ledger = SiteState.load(Path("run/sites/site-1") / SITE_STATE).guard
            assert ledger["steps"] == 2 * ledger["round_steps"]
            released.append(content.update)
            if len(released) == 1:
                raise Crash
        return send(link, content, number, recipient)

    monkeypatch.setattr(Link, "send", crashing)
    with pytest.raises(Crash):
        train(PRIVATE, out="run")
    result = train(PRIVATE, out="run", resume=True)
    check_accounts(result)
    assert released[0] == released[1] and {row["status"] for row in history(result, "site-1")} == {"trained"}


def test_a_site_stops_when_its_budget_is_spent():
    result = train(PRIVATE, {"privacy.noise_multiplier": 2.0, "privacy.repeatable_noise": True, "rounds": 12})
    statuses = [(row["status"], row["reason"]) for row in history(result, "site-0")]
    assert statuses[0][0] == "trained" and statuses[-1] == ("withheld", "privacy budget is spent")
    check_accounts(result)
    with pytest.raises(EcgfedError, match="within one round"):
        train(PRIVATE, {"privacy.noise_multiplier": 0.3})


def test_by_patient_sites_publish_a_noised_size_and_too_few_are_announced(listener):
    result = train(TINY, {"privacy": {"name": "opacus", "repeatable_noise": True}}, observer=listener)
    site, notes = result.metrics["sites"]["site-0"], result.metrics["notes"]
    assert (site["train_beats"], result.metrics["privacy"]["unit"]) == (None, "patient")
    assert site["train_patients"] >= 20  # It has 5, and no size is below the noise's scale.
    doubt = next(note for note in listener.notes if "likely to drown" in note)
    assert doubt in notes and "covered once by each" in str(notes)
    assert "once by each" not in str(load_config(PRIVATE, overrides={"partitioner.sites": 1}).notes())


def test_files_that_name_no_patient_are_protected_as_records_or_not_at_all(tmp_path):
    manifest = write_hospitals(tmp_path, "a", 12)
    manifest.write_text(re.sub(r",mrn-a-(\d+),", lambda id: f",{int(id[1]) // 4},", manifest.read_text()))
    run = TINY | {
        "rounds": 1,
        "dataset": {"name": "folder", "path": str(manifest)},
        "partitioner": {"name": "iid", "sites": 1},
    }
    run |= {
        "leads": ["II"],
        "segmenter": "qrs",
        "privacy": {"name": "opacus", "epsilon": 1000.0, "unit": "record"},
    }
    # One of three patients trains, and has four records.
    metrics = train(run).metrics
    assert (metrics["sites"]["site-0"]["train_records"], metrics["privacy"]["unit"]) == (4, "record")
    assert "several records" in str(metrics["notes"])
    for path in list(tmp_path.glob("a/*/*/*.csv")):
        path.rename(f"{path.parent}.csv")
    files = {"dataset.path": str(tmp_path / "a")}
    assert load_config(run, overrides=files).privacy.unit == "record"
    with pytest.raises(EcgfedError, match=r'whose each record is.*privacy\.unit = "record"'):
        load_config(run, overrides=files | {"privacy.unit": "patient"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"model": "compact"},
            "model 'compact' needs .* whole record, which privacy 'opacus' rules out. Set",
        ),
        ({"filter": "wavelet"}, "filter 'wavelet' needs .* whole record"),
        ({"privacy.unit": "patient", "split.by": "beat"}, "cannot protect patients"),
    ],
)
def test_what_would_break_the_guarantee_is_refused(change, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(PRIVATE, overrides=change)


@pytest.mark.parametrize(
    ("change", "extra"), [({}, "dp"), ({"privacy": "none", "transport": "tenseal"}, "he")]
)
def test_a_missing_extra_gives_the_command_but_a_finished_run_opens(monkeypatch, change, extra):
    folder = shutil.move(train(PRIVATE, change).folder, "done")
    monkeypatch.setattr(api, "find_spec", lambda module: None)
    with pytest.raises(EcgfedError, match=rf"pip install '\.\[{extra}\]'"):
        train(PRIVATE, change)
    assert load_model(folder).shape.classes == list("NSVFQ")


@pytest.mark.parametrize("transport", ["plain", ["tenseal", "rsa4096"]], ids=["plain", "encrypted"])
def test_shuffled_labels_are_still_caught(transport):
    changes = {
        "rounds": 5,
        "transport": transport,
        "runtime": {"name": "faulty", "fault": "shuffled", "workers": 1},
    }
    seeded = {"privacy.repeatable_noise": True, "report": False}
    result = train(Path(__file__).parents[3] / "examples/dp_eps1.toml", changes | seeded, plugins=[faults])
    suspended = {name: site["suspended_rounds"] for name, site in result.metrics["sites"].items()}
    assert suspended.pop("site-1")[0] <= 4 and not any(suspended.values())


@pytest.mark.parametrize("rate", [0.002, 0.3, 1.0])
def test_a_subset_takes_each_unit_independently(rate):
    entropy, taken = Entropy(bytes(32)), np.zeros((3000, 50), bool)
    for row in taken:
        row[entropy.subset(50, rate)] = True
    np.testing.assert_allclose(taken.mean(0), rate, atol=4 * np.sqrt(rate * (1 - rate) / 3000))
    assert taken.sum(1).var() == pytest.approx(50 * rate * (1 - rate), rel=0.2)


@pytest.mark.parametrize("rolled_back", [False, True])
def test_a_lost_or_older_ledger_stops_the_run(rolled_back):
    path, copies = Path("run/sites/site-0") / SITE_STATE, {}

    class Stop(Observer):
        def round_started(self, number, *_):
            copies[number] = path.read_bytes()
            if number == 3:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(PRIVATE, out="run", observer=Stop())
    path.write_bytes(copies[2]) if rolled_back else path.unlink()
    with pytest.raises(EcgfedError, match="missing or older"):
        train(PRIVATE, out="run", resume=True)


def test_the_test_set_is_not_stratified_by_private_labels():
    config = load_config(
        {"dataset": {"task": "diagnosis", "patients": 60, "seconds": 3}, "privacy": "opacus"}
    )
    cohort = load_cohort(config, Observer())
    relabelled = replace(cohort, targets=cohort.records % 3)
    np.testing.assert_array_equal(*(deal_sites(own, config)["site-0"].test for own in (cohort, relabelled)))


def test_one_validation_patient_is_no_evidence_against_a_site(listener):
    result = train(PRIVATE, observer=listener)
    assert {row["skill"] for row in history(result)} == {""} and "none can be suspended" in str(
        listener.notes
    )
