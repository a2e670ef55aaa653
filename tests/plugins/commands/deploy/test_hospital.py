"""A site against a server that sends whatever it likes."""

import json
import shutil

import numpy as np
import pytest

from benchmarks.parties import CLASSES, LEADS
from ecgfed_core import NOISED, Catalog, EcgfedError
from ecgfed_core.config.runfile import RunFile
from ecgfed_core.contracts import SERVER, Task
from ecgfed_core.federation.link import ClearCodec, Link
from ecgfed_core.federation.messages import Change, Hello, Instruction, Introduction, Report
from ecgfed_core.learning.weights import build_network, read_weights
from ecgfed_core.observer import Observer
from ecgfed_core.store.finished import reopen_data
from ecgfed_core.store.folder import RunFolder
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.protocol import Consent, Invitation
from ecgfed_plugins.commands.deploy.site_command import site
from ecgfed_plugins.model.compact import Compact
from ecgfed_plugins.task.single_label import SingleLabel
from tests.plugins.commands.deploy.visit import DP, Visit


@pytest.fixture
def visit(kits, exports):
    return Visit(kits, exports / "a")


@pytest.fixture
def own_copy(kits, exports, tmp_path):
    return Visit(kits, shutil.copytree(exports / "a", tmp_path / "data"))


def test_what_the_server_may_not_ask_is_refused_and_logged(visit):
    cases = [
        ({"privacy": DP | {"repeatable_noise": True}}, None, "repeatable noise"),
        ({"privacy": DP | {"epsilon": 9.0}}, None, "epsilon 9 per patient is over the 8 left"),
        ({"privacy": DP | {"delta": 0.01}}, None, "delta 0.01 per patient is over"),
        ({"transport": "tenseal"}, None, "must be sealed"),
        ({"transport": "plain"}, None, "insists on 'rsa4096'"),
        ({"split.by": "beat"}, None, "whole patients"),
        ({"split.test": 0.0}, None, "none to test on for good"),
        ({"split.folds": 3}, None, "split.folds"),
        ({"split.test": 0.8}, None, "holds out at most 0.4"),
        (None, {"dataset": {"name": "mitdb", "records": ["100"]}}, "filter its records"),
        (None, {"dataset": {"name": "folder", "path": "/"}}, "choose its data"),
        (None, {"init_from": "/", "plugins": ["code.py"]}, "may not set init_from, plugins"),
        (None, {"model": {"name": "novel"}}, "no model 'novel' installed"),
        ({"dataset.leads": ["II", "V6"]}, None, "no lead V6"),
        ({"dataset.labels": ["Normal", "LBBB"]}, None, "1 label that the run does not name"),
        ({"dataset.per": "beat"}, None, "its labels are of records"),
    ]
    for overrides, smuggled, words in cases:
        assert words in visit.invite(overrides, smuggled) and words in visit.log.splitlines()[-1]
    assert "and the server 0.0.1" in visit.invite(versions={"ecgfed": "0.0.1"})
    assert "lacks the plugins of numpy 1.0" in visit.invite(versions={"numpy": "1.0"})
    assert "no key with z" in visit.invite({"transport": ["tenseal", "rsa4096"]}, sites="abz")
    assert "has not accepted" in visit.send("query", Hello(), Introduction)
    assert not (visit.kits / "a" / "runs").exists()
    assert visit.invite({"dataset.labels": [*CLASSES, "Brugada"]}).notes == ["it has no class Brugada."]


def test_the_policy_file_decides_also_for_a_run_that_has_begun(visit):
    assert isinstance(visit.begin(), Introduction)
    visit.edit_policy('["rsa4096"]', '["rsa4096", "opacus"]')
    assert "insists on 'opacus'" in visit.instruct("train")
    visit.edit_policy('unit = "patient"', 'unit = "beat"')
    assert 'Set privacy.unit = "beat"' in visit.invite({"privacy": DP})
    visit.edit_policy('"compact", ', "")
    assert "does not allow model 'compact'" in visit.invite()
    with pytest.raises(EcgfedError, match="Did you mean 'opacus'"):
        visit.edit_policy('"rsa4096", "opacus"]', '"opacos"]')
    with pytest.raises(EcgfedError, match=r"policy\.toml: insists: no such key\. Did you mean 'insist_on'"):
        visit.edit_policy("insist_on", "insists")


def test_the_budget_lasts_across_runs_and_restarts_and_a_run_is_charged_once(visit):
    assert isinstance(visit.invite({"privacy": DP}), Consent)  # It never begins, and costs nothing.
    for _ in range(2):
        first = visit.begin({"privacy": DP})
        visit.restart()
        assert visit.send("query", Hello(), Introduction) == first
        assert visit.instruct("train").spent.epsilon > 2.9
    assert [charge["cost"]["epsilon"] for charge in visit.ledger["charges"]] == [3.0, 3.0]
    assert len(list((visit.kits / "a" / "runs").iterdir())) == 2
    assert "over the 2 left" in visit.begin({"privacy": DP})
    assert isinstance(visit.begin({"privacy": DP | {"epsilon": 2.0}}), Introduction)


def test_a_run_cannot_draw_fresh_noise_for_nothing(visit):
    visit.begin({"privacy": DP})
    assert "already begun" in visit.send(protocol.INVITE, Invitation.to(visit.config, ["a"]), Consent)
    shutil.rmtree(visit.kits / "a" / "runs" / visit.run_id / "sites")
    assert "lost its state" in visit.send("query", Hello(), Introduction)
    (visit.kits / "a" / "ledger.json").unlink()
    with pytest.raises(EcgfedError, match=r"ledger\.json is missing, or older"):
        visit.restart()


def test_nothing_leaves_if_the_ledger_cannot_be_written(visit):
    visit.invite({"privacy": DP})
    (visit.kits / "a" / "ledger.json").mkdir()
    assert visit.send("query", Hello(), Introduction) == "it failed, and its own log says why."
    (visit.kits / "a" / "ledger.json").rmdir()
    assert isinstance(visit.instruct("train"), Report) and len(visit.ledger["charges"]) == 1


def test_patients_keep_their_role_whatever_the_seed_the_split_or_their_name(own_copy):
    visit = own_copy

    def held(overrides):
        visit.begin(overrides)
        site_run = visit.site._site_run
        contents, cohort = visit.site._data.contents(site_run.config.dataset), site_run.cohort
        signatures = np.array(contents.signatures(cohort.record_names))[cohort.records]
        return {role: set(signatures[rows]) for role, rows in vars(site_run.holding).items()}

    for late in sorted(visit.data.glob("*/*"))[::5]:
        late.rename(visit.data.parent / f"{late.parent.name} {late.name}")
    first = held({"seed": 0})
    assert [len(first[role]) for role in ("train", "validation", "test")] == [28, 4, 8]
    for patient in visit.data.glob("*/*"):
        patient.rename(patient.with_name(f"new-{patient.name[::-1]}"))
    assert (
        held({"seed": 1, "split.test": 0.3, "split.validation": 0.0, "dataset.leads": LEADS[::-1]}) == first
    )
    for late in visit.data.parent.glob("* mrn-*"):
        late.rename(visit.data.joinpath(*late.name.split()))
    grown = held({"seed": 2})
    assert grown == first | {"train": grown["train"]} and len(grown["train"]) == 38


def test_a_held_out_set_grows_by_enough_patients_at_once_or_not_at_all(own_copy):
    visit, late = own_copy, sorted(own_copy.data.glob("*/*"))[::2]
    for patient in late:
        patient.rename(visit.data.parent / patient.name)
    visit.begin()
    assert visit.site._site_run.patients == {"train": 18, "validation": 2, "test": 5}
    for patient in late:
        (visit.data.parent / patient.name).rename(patient)
    visit.begin()
    assert visit.site._site_run.patients == {"train": 38, "validation": 2, "test": 10}


def test_a_run_does_not_go_on_with_records_that_another_option_lets_in(own_copy):
    visit = own_copy
    for path in sorted(visit.data.rglob("*.csv"))[4::5]:
        path.write_text("\n".join(line.partition(",")[2] for line in path.read_text().splitlines()))
    visit.begin()
    visit.restart({"dataset.rate": 360.0})
    assert "it failed" in visit.instruct("train") and "options changed since the run began" in visit.log
    visit.restart()
    assert visit.instruct("train").update


@pytest.mark.parametrize("privacy", ["none", DP])
def test_labels_outside_the_run_stop_a_site_until_its_operator_waives_them(own_copy, privacy):
    visit, run = own_copy, {"privacy": privacy}
    (visit.data / "C RBBB").mkdir()
    for patient in sorted((visit.data / "RBBB").iterdir())[:18]:  # They come while the site is waiting.
        patient.rename(visit.data / "C RBBB" / patient.name)
    assert "operator" in (refusal := visit.invite(run)) and "C RBBB" not in refusal
    assert "C RBBB (18 records)" in visit.log and "--waive 'C RBBB'" in visit.log
    visit.restart({"labels": {"waive": ["other"]}})
    assert visit.invite(run) == refusal
    visit.restart({"labels": {"waive": ["c rbbb"]}})
    told = ["it leaves out 1 class that the run does not name."]
    assert visit.invite(run).notes == (told if privacy == "none" else [])
    visit.edit_policy("waive = []", 'waive = ["*"]')
    assert isinstance(visit.begin(run), Introduction) and sum(visit.site._site_run.patients.values()) == 32


def test_a_mapped_label_counts_as_the_class_and_a_waived_one_is_declared(own_copy):
    visit = own_copy
    (visit.data / "CRBBB").mkdir()
    for patient in sorted((visit.data / "RBBB").iterdir())[:18]:
        patient.rename(visit.data / "CRBBB" / patient.name)
    assert "operator" in visit.invite() and "--map CRBBB=RBBB" in visit.log
    visit.restart({"labels": {"map": {"CRBBB": "LBBB"}}})
    assert "operator" in visit.invite()
    visit.restart({"labels": {"waive": ["CRBBB"]}})
    assert visit.begin().waived == 1
    visit.edit_policy("map = {}", 'map = { CRBBB = "RBBB" }')
    assert visit.begin().waived == 0
    folder = RunFolder(visit.kits / "a" / "runs" / visit.run_id)
    cohort, _ = reopen_data(folder, RunFile.stored(folder.config, Catalog()), Observer())
    assert np.bincount(cohort.targets[np.unique(cohort.records, return_index=True)[1]]).tolist() == [25, 25]
    assert "may not set label_map" in visit.invite(smuggled={"label_map": {"CRBBB": "Normal"}})
    assert "may not set label_map" in visit.invite(smuggled={"task": {"label_map": {"CRBBB": "Normal"}}})


def test_a_site_that_names_no_patients_promises_only_records(own_copy):
    visit = own_copy
    for path in list(visit.data.glob("*/*/*.csv")):
        path.rename(f"{path.parent}.csv")
    visit.restart()
    assert "cannot promise an epsilon per patient" in visit.log and "has stopped" in visit.invite(
        {"privacy": DP}
    )
    with pytest.raises(EcgfedError, match="one_record_per_patient"):
        visit.site.is_done(stay=True)
    visit.restart({"dataset.one_record_per_patient": True})
    assert visit.begin({"privacy": DP}).unit == "patient" and visit.instruct("train").update
    per_record = {"privacy": DP | {"unit": "record"}}
    assert "policy protects each patient" in visit.invite(per_record)
    visit.edit_policy('unit = "patient"', 'unit = "record"')
    assert visit.begin(per_record).unit == visit.instruct("train").spent.unit == "record"
    assert "over the 2 left" in visit.invite(per_record)


def spent(visit):
    return [(charge["cost"]["epsilon"], charge["cost"]["delta"]) for charge in visit.ledger["charges"]]


def test_a_run_that_never_trained_costs_only_its_class_counts_and_then_releases_nothing(visit):
    visit.begin({"privacy": DP})
    assert spent(visit) == [(3.0, 1e-5)]
    assert visit.instruct("watch").spent.epsilon == pytest.approx(0.15)
    site(visit.kits / "a", settle=True)
    visit.restart()
    assert spent(visit) == [(pytest.approx(0.15), 0)]
    assert "has settled" in visit.instruct("finish") == visit.send("query", Hello(), Introduction)


@pytest.mark.parametrize("duty", ["tune", "finish"])
def test_held_out_figures_cost_the_whole_promise_and_are_drawn_once(visit, duty):
    visit.begin({"privacy": DP, "rounds": 30})
    first = visit.instruct(duty)
    site(visit.kits / "a", settle=True)
    assert spent(visit) == [(3.0, 1e-5)]
    visit.restart()
    last, again = (visit.instruct("finish", 2, tuned=[lift, 0.0]) for lift in (9.0, -9.0))
    assert first.validation == last.validation == again.validation and NOISED in first.validation
    assert (first.test or last.test) == last.test == again.test and NOISED in last.test
    folder = RunFolder(visit.kits / "a" / "runs" / visit.run_id)
    own = folder.read_metrics()
    assert np.sum(own["test"]["confusion"]) == visit.site._site_run.patients["test"]
    assert own["privacy"]["held_out"] == "exact" and "epsilon does not cover them" in str(own["notes"])
    (folder.sites / "a" / "held_out.json").unlink()
    assert "lost its state" in visit.instruct("finish", 2)


def test_a_task_that_cannot_be_noised_sends_no_figures_and_pays_for_none(visit, monkeypatch):
    monkeypatch.setattr(SingleLabel, "estimator", Task.estimator)
    assert visit.begin({"privacy": DP, "rounds": 0}).held_out == "none"
    report = visit.instruct("finish")
    assert not np.any([report.validation["confusion"], report.test["confusion"]])
    assert isinstance(visit.send(protocol.LEAVE, protocol.Farewell(), Consent), Consent)
    assert spent(visit) == [(pytest.approx(0.15), 0)]


def test_shared_noise_takes_the_operators_word_and_an_honest_list_of_sites(visit):
    run = {"privacy": DP | {"noise": "shared"}}
    assert "shared_noise = true" in visit.invite(run)
    visit.edit_policy("shared_noise = false", "")  # As in a policy from before there was such a thing.
    assert "shared_noise = true" in visit.invite(run)
    visit.edit_policy("least_colluding = 1", "shared_noise = true\nleast_colluding = 2")
    assert "withstand 2 colluding" in visit.invite(run)
    run["privacy"]["colluding"] = 2
    assert "no key with y, z" in visit.invite(run, sites="abcdyz")
    assert "no site twice" in visit.invite(run, sites="abcdbb") == visit.invite(run, sites="bcd")
    assert isinstance(visit.invite(run, sites="abcd"), Consent)


def test_an_abandoned_run_is_settled_when_a_later_one_needs_its_budget(visit):
    long = {"privacy": DP | {"epsilon": 6.0}, "rounds": 30}
    visit.begin(long)
    abandoned = visit.run_id, visit.config
    visit.instruct("train")
    visit.begin({"privacy": DP | {"epsilon": 1.0}})
    assert "left of its lifetime budget" in visit.invite({"privacy": DP | {"epsilon": 7.5}})
    assert isinstance(visit.invite({"privacy": DP}), Consent)
    visit.run_id, visit.config = abandoned
    used = visit.instruct("train", 2).spent.epsilon  # Nothing has taken its place yet.
    visit.restart()
    assert isinstance(visit.begin({"privacy": DP}), Introduction)
    assert used < spent(visit)[0][0] < 4 and spent(visit)[0][1] == 1e-5
    assert spent(visit)[1:] == [(1.0, 1e-5), (3.0, 1e-5)]
    visit.run_id, visit.config = abandoned
    assert "has settled" in visit.instruct("train", 3)


def test_a_failure_after_training_is_charged_and_the_operator_can_settle(visit, monkeypatch):
    visit.begin({"privacy": DP, "rounds": 30})
    with monkeypatch.context() as patch:
        patch.setattr(
            Link,
            "send",
            lambda link, content, *rest, send=Link.send: (
                1 / 0 if isinstance(content, Report) else send(link, content, *rest)
            ),
        )
        assert "it failed" in visit.instruct("train")
    site(visit.kits / "a", settle=True)
    assert 0.3 < spent(visit)[0][0] < 2 and f"Settled {visit.run_id}" in visit.log
    visit.restart()
    assert "has settled" in visit.instruct("train")


def test_counts_over_too_few_patients_stay_at_the_site(visit):
    visit.edit_policy("fewest_patients = 5", "fewest_patients = 11")
    assert visit.begin().withholds == ["validation", "test"]
    report = visit.instruct("train")
    assert report.update and report.health is None and not np.any(report.validation["confusion"])
    report = visit.instruct("finish")
    assert not np.any(report.test["confusion"])
    assert not any(column["cases"] or column["controls"] for column in report.test["histograms"])
    own = json.loads((visit.kits / "a" / "runs" / visit.run_id / "metrics.json").read_text())
    assert np.sum(own["test"]["confusion"]) == 10
    visit.edit_policy("fewest_patients = 11", "fewest_patients = 36")
    assert "under 36 patients to train" in visit.invite()
    with pytest.raises(EcgfedError, match=r"50 patients, and the policy asks for 51"):
        visit.edit_policy("fewest_patients = 36", "fewest_patients = 51")


def test_an_exception_stays_in_the_sites_log(visit, monkeypatch):
    visit.begin()
    weights = read_weights(build_network(visit.config.model, visit.config.shape))
    changes = [Change(round=0, payload=ClearCodec().encode(weights))]
    monkeypatch.setattr(Compact, "inputs", lambda self: open("mrn-a-0007"))  # noqa: PTH123, SIM115
    reply = visit.send(
        "train", Instruction(duty="train", changes=changes, class_counts=[1.0, 1.0]), Report, 1
    )
    assert reply == "it failed, and its own log says why." and "mrn-a-0007" in visit.log


def test_the_secret_key_is_taken_from_a_site_and_never_from_the_server(visit):
    visit.invite({"transport": ["tenseal", "rsa4096"]})
    link = visit.server.link(visit.run_id)
    forged = link.send(protocol.Files(files={"tenseal.context": b"known to the server"}), 0, "a")
    for maker, words in ((SERVER, "no key with server"), ("b", "refused the message")):
        assert words in visit.send(
            protocol.TAKE_KEYS, protocol.KeyDelivery(maker=maker, sealed=forged), Consent
        )
    assert "no key with d" in visit.send(protocol.MAKE_KEYS, protocol.KeyOrder(sites=list("abd")), Consent)
    bundles = visit.send(protocol.MAKE_KEYS, protocol.KeyOrder(sites=list("abc")), protocol.KeyBundles)
    with pytest.raises(EcgfedError):
        link.receive(bundles.sealed["b"], protocol.Files, 0, "a")
    assert not list((visit.kits / "a" / "runs").rglob("*.context"))


def test_key_files_stay_in_their_folder(tmp_path):
    for name in ("../policy.toml", str(tmp_path / "policy.toml"), ""):
        with pytest.raises(EcgfedError, match="outside"):
            protocol.Files(files={name: b""}).write(tmp_path / "keys")


def test_a_run_id_cannot_name_a_place(visit):
    visit.invite()
    visit.run_id = "../../elsewhere"
    assert "refused the message" in visit.send(protocol.INVITE, Invitation.to(visit.config, ["a"]), Consent)
    assert not (visit.kits / "elsewhere").exists()


@pytest.mark.parametrize("private", [False, True])
def test_the_gain_over_training_alone_stays_here_if_the_run_is_private_or_the_patients_few(
    kits, exports, private
):
    visit = Visit(kits, exports / "a")
    visit.edit_policy("fewest_patients = 5", "fewest_patients = 11")
    visit.begin({"baselines": True} | ({"privacy": DP} if private else {}))
    report = visit.instruct("finish", 2)
    assert report.gain is None and report.adaptation is None
    own = RunFolder(kits / "a" / "runs" / visit.run_id).read_metrics()
    assert own["joining"]["a"]["difference"] is not None


@pytest.mark.parametrize("key", ["external_test", "split.leave_out"])
def test_no_run_tests_on_all_patients_unless_the_policy_allows_it(kits, exports, key):
    asked = {key: "a" if "." in key else True}
    assert "allows no test on all of its patients" in Visit(kits, exports / "a").invite(asked)
