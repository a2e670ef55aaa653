import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ecgfed_core import NOISED, Catalog, EcgfedError, Observer, Scorer, run
from ecgfed_plugins.commands.deploy import evaluating, protocol
from ecgfed_plugins.commands.evaluate.evaluation import evaluate
from ecgfed_plugins.privacy.accounting import epsilon_of
from tests.plugins.commands.deploy.visit import DP, RUN, STRIPS, Visit, approve, write_network


@pytest.fixture(scope="module")
def trained(exports, tmp_path_factory):
    """On site c's patients."""
    spec = {
        "rounds": 2,
        "model": RUN["model"],
        "report": False,
        "partitioner": {"sites": 1},
        "transport": "plain",
    }
    out, settings = tmp_path_factory.mktemp("trained") / "run", {"runtime.workers": 1, "leads": ["II", "V1"]}
    return run(spec, data=exports / "c", overrides=settings, out=out, observer=Observer()).folder


@pytest.fixture
def visit(kits, exports, tmp_path):
    own = Visit(kits, shutil.copytree(exports / "a", tmp_path / "data"))
    own.edit_policy("test_all_patients = false", "test_all_patients = true")
    return own


def ask(visit, trained, privacy=None, **changes):
    _, request = evaluating.outside_model(trained, {"privacy": privacy} if privacy else {}, ["a"], Catalog())
    return visit.ask(protocol.EVALUATE, request.model_copy(update=changes), protocol.Evaluation)


def add_patients(visit, exports, numbers):
    for patient in (f"mrn-b-{2 * number:04d}" for number in numbers):
        shutil.copytree(exports / "b" / "Normal" / patient, visit.data / "Normal" / patient)


def test_no_site_allows_it_by_default(kits, exports, trained):
    visit = Visit(kits, exports / "a")
    assert "test_all_patients = true" in ask(visit, trained) and not visit.kept


def test_the_server_gets_the_scores_that_the_operator_would_find(visit, trained, cli, monkeypatch):
    def ask_sites(kit, terms, wait, kind, request, reply, log):
        return {"a": visit.ask(kind, request, reply)}, {"b": "it did not answer."}

    monkeypatch.setattr(evaluating, "ask_sites", ask_sites)
    code, output = cli("server", visit.kits / "server", trained, "--evaluate", "--out", "scores.json")
    assert code == 1 and "All records of a" in output and "b: it did not answer." in output
    with Path("scores.json").open() as file:
        scores, own = json.load(file)["test"], evaluate(trained, visit.data)["test"]
    assert scores["confusion"] == own["confusion"] and np.sum(scores["confusion"]) == 50
    assert scores["per_class"]["RBBB"]["auroc"] == pytest.approx(own["per_class"]["RBBB"]["auroc"], abs=0.005)
    assert visit.ledger["roles"] == {} and visit.ledger["charges"][0]["purpose"] == "evaluation"


def test_exact_counts_change_only_by_several_patients_at_once(visit, trained, exports):
    first = ask(visit, trained)
    add_patients(visit, exports, range(4))
    assert ask(visit, trained) == first
    add_patients(visit, exports, [4])
    assert np.sum(ask(visit, trained).statistics["confusion"]) == 55


def test_under_a_private_policy_one_noised_sum_leaves_and_is_charged(visit, trained, exports):
    visit.insist_on_privacy()
    assert "insists on 'opacus'" in ask(visit, trained)
    first = ask(visit, trained, DP)
    assert first.statistics.keys() == {NOISED} and first.notes == []
    assert epsilon_of(first.statistics[NOISED]["deviation"], 1, 1, 1e-5) == pytest.approx(3, rel=1e-3)
    add_patients(visit, exports, [0])
    visit.restart()
    assert ask(visit, trained, DP) == first
    assert [charge["cost"]["epsilon"] for charge in visit.ledger["charges"]] == [3]
    assert "over the 5 left" in ask(visit, trained, DP | {"epsilon": 6.0})


def test_data_that_does_not_suit_a_private_evaluation_is_named_only_at_the_site(visit, trained):
    (visit.data / "RBBB").rename(visit.data / "CRBBB")
    assert "1 label" in ask(visit, trained)
    assert "has stopped" in ask(visit, trained, DP) and "--map CRBBB=RBBB" in visit.site.stopped
    assert not visit.kept


def test_unsafe_noise_and_damaged_weights_are_refused_at_no_cost(visit, trained):
    _, request = evaluating.outside_model(trained, {"privacy": DP}, ["a"], Catalog())
    for key, value, words in (
        ("repeatable_noise", True, "can be subtracted"),
        ("unit", "beat", "one beat sway"),
    ):
        with pytest.raises(EcgfedError, match=words):
            ask(visit, trained, DP | {key: value})
        table = json.loads(request.invitation.run)
        table["privacy"][key] = value
        invitation = request.invitation.model_copy(update={"run": json.dumps(table)})
        assert words in ask(visit, trained, invitation=invitation)
    assert "do not fit the model" in ask(visit, trained, DP, weights=request.weights[:-9])
    assert not visit.kept


def test_a_site_with_no_usable_record_sends_noise_like_any_other(visit, trained):
    for label in ("Normal", "RBBB"):
        (visit.data / label).rename(visit.data / f"Other {len(label)}")
    visit.restart({"labels": {"waive": ["*"]}})
    assert ask(visit, trained, DP).statistics.keys() == {NOISED} and "only noise" in visit.log


def test_an_approved_network_is_scored_by_group_with_no_small_group_told(kits, exports, tmp_path):
    sha256 = write_network(kits / "a")
    settings = STRIPS | {"model": f"{kits}/a/my_nets.py:Net", "runtime.workers": 1, "leads": ["II", "V1"]}
    spec = {
        "task": "multilabel",
        "rounds": 1,
        "report": False,
        "partitioner": {"sites": 1},
        "transport": "plain",
    }
    folder = run(
        spec, data=exports / "a.csv", overrides=settings, out=tmp_path / "run", observer=Observer()
    ).folder
    visit = Visit(kits, exports / "a.csv")
    visit.edit_policy("test_all_patients = false", "test_all_patients = true")
    config, request = evaluating.outside_model(folder, {"score_by": ["sex", "age"]}, ["a"], Catalog())
    assert "has not approved" in visit.ask(protocol.EVALUATE, request, protocol.Evaluation)
    approve(kits / "a", sha256)
    visit.edit_policy("fewest_patients = 5", "fewest_patients = 6")
    statistics = visit.ask(protocol.EVALUATE, request, protocol.Evaluation).statistics
    scores = Scorer(config.task, config.shape, "test").scores([statistics])
    # Ages run from 30 to 79, so five of each sex are under 40.
    assert (
        scores["per_class"]["RBBB"]["support"] == 25 and scores["groups_left_out"]["patients_withheld"] == 10
    )
    assert [own["patients"] for own in scores["groups"]["sex"].values()] == [20, 20]
    assert visit.ask(protocol.EVALUATE, request, protocol.Evaluation).statistics == statistics
    _, request = evaluating.outside_model(folder, {"score_by": ["sex"]}, ["a"], Catalog())
    regrouped = visit.ask(protocol.EVALUATE, request, protocol.Evaluation)
    assert "by group" in statistics.keys() - regrouped.statistics.keys()
    assert "sends no more" in regrouped.notes[-1]
