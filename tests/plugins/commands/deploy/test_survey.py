import json
import shutil
from math import erfc, exp, sqrt
from pathlib import Path

import numpy as np
import pytest

from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.policy import TOPICS
from ecgfed_plugins.commands.deploy.survey import NoisedCounting, Survey
from ecgfed_plugins.commands.deploy.survey_result import SurveyResult
from ecgfed_plugins.privacy.opacus import Opacus
from tests.plugins.commands.deploy.visit import DP, Visit

TELLS_ALL = 'survey = ["labels", "leads", "rates", "fields"]'


def survey(visit, fresh=False):
    return visit.ask(protocol.SURVEY, protocol.SurveyRequest(fresh=fresh), Survey)


@pytest.fixture
def data(exports, tmp_path):
    """Site a: 25 Normal and 25 RBBB."""
    return shutil.copytree(exports / "a", tmp_path / "data")


def add_patients(data, exports, label, numbers):
    for patient in (f"mrn-b-{2 * number:04d}" for number in numbers):
        shutil.copytree(exports / "b" / "Normal" / patient, data / label / patient)


def test_a_site_tells_what_its_operator_was_shown_and_no_rare_name(kits, data, exports, cli):
    add_patients(data, exports, "Fabry", range(4))
    code, shown = cli("survey", kits / "a", "--data", data, "--out", "shown.json")
    visit = Visit(kits, data)
    assert code == 0 and "<" not in shown and not visit.kept
    answer = survey(visit)
    assert answer.total == 54 and answer.labels_of == "record" and answer.cost is None
    assert answer.counts == {
        "labels": {"Normal": 25, "RBBB": 25},
        "leads": {"II": 54, "V1": 54},
        "rates": {"360": 54},
        "fields": {},
    }
    with Path("shown.json").open() as file:
        assert json.load(file) == SurveyResult({"a": answer}, {}).as_json()
    assert visit.ledger["roles"] == {} and f"{visit.bytes_received:,} bytes left" in visit.log


def test_an_exact_answer_changes_only_by_several_patients_at_once(kits, data, exports):
    first = survey(visit := Visit(kits, data))
    add_patients(data, exports, "RBBB", range(4))
    assert survey(visit, fresh=True) == first
    add_patients(data, exports, "RBBB", [4])
    assert survey(visit).counts["labels"] == {"Normal": 25, "RBBB": 30}


def test_the_policy_decides_what_is_told(kits, exports):
    visit = Visit(kits, exports / "a.csv")
    visit.edit_policy('fields = ["age", "sex"]', 'fields = ["age"]')
    assert survey(visit).counts == {
        "labels": {"RBBB": 25, "SB": 17},
        "leads": {"II": 50, "V1": 50},
        "rates": {"360": 50},
        "fields": {"age": 50},
    }
    visit.restart({"labels": {"map": {"sb": "Bradycardia"}}})
    assert survey(visit).counts["labels"] == {"Bradycardia": 17, "RBBB": 25}
    visit.edit_policy(TELLS_ALL, 'survey = ["rates"]')
    assert (answer := survey(visit)).counts == {"rates": {"360": 50}} and answer.labels_of is None
    visit.edit_policy('survey = ["rates"]', "")
    assert f"set {TELLS_ALL}, above the first table in policy.toml" in survey(visit)


def test_a_survey_does_not_cost_later_runs_their_held_out_patients(kits, exports):
    survey(visit := Visit(kits, exports / "a"))
    visit.begin({"privacy": DP})
    assert "test" in visit.ledger["roles"].values()


def test_a_noised_survey_is_charged_once_whatever_becomes_of_the_data(kits, data, exports):
    visit = Visit(kits, data)
    visit.edit_policy("survey_epsilon = 1.0", "survey_epsilon = 4.0")
    visit.insist_on_privacy()
    add_patients(data, exports, "Fabry", [0])
    first = survey(visit)
    assert first.counts["labels"].keys() <= {"normal", "rbbb"} and abs(first.total - 51) < 6 * first.deviation
    add_patients(data, exports, "RBBB", range(1, 9))
    visit.restart()
    assert survey(visit) == first
    cost = {"epsilon": 4.0, "delta": 1e-5, "unit": "patient", "guaranteed": True}
    assert [charge["cost"] for charge in visit.ledger["charges"]] == [cost]
    assert survey(visit, fresh=True).cost and len(visit.ledger["charges"]) == 2
    assert "over the 0 left" in (refusal := survey(visit, fresh=True)) and "survey_epsilon" in refusal
    assert "lifetime budget" in visit.invite({"privacy": DP})


def patients(count, labels):
    profile = {"labels": labels, "leads": ["II"], "rates": ["250", "500"], "fields": ["age"]}
    return {f"{labels} {number}": profile for number in range(count)}


def test_the_noise_and_the_threshold_are_what_the_promise_needs():
    def tail(z):
        return erfc(z / sqrt(2)) / 2

    counting = NoisedCounting(Opacus(epsilon=1.0, delta=5e-6), 5e-6, TOPICS, 5)
    (bounded,) = (counting.bounded(*own) for own in patients(1, list("abcdefgh")).items())
    names = sum(map(len, bounded.values()))
    # The exact delta of a Gaussian mechanism (Balle and Wang, 2018), and the chance that a lone name shows.
    mu = sqrt(1 + names) / counting.deviation
    assert 4.9e-6 < tail(1 / mu - mu / 2) - exp(1) * tail(1 / mu + mu / 2) <= 5e-6
    assert 1e-6 < names * tail((counting.least - 1.51) / counting.deviation) <= 5e-6

    everyone = patients(150, ["af"]) | patients(1, ["fabry"])
    draws = [counting.counts(everyone) for _ in range(150)]
    assert all(counts["labels"].keys() == {"af"} for _, counts in draws)
    errors = np.array([(total - 151, counts["labels"]["af"] - 150) for total, counts in draws])
    assert abs(errors.mean()) < 3.5 and errors.std() == pytest.approx(counting.deviation, rel=0.25)


def told(labels, leads="II;V1", rate="500", of="record", fields=None):
    counts = {"labels": dict.fromkeys(labels, 20), "leads": {leads: 40}, "rates": {rate: 40}}
    counts |= {"fields": {fields: 40}} if fields else {}
    return Survey(
        date="2025-01-01", unit="patient", total=40, counts=counts, least=5, labels_of=of, simulated=False
    )


def test_mismatches_are_named_with_the_way_out():
    sites = {
        "a": told(["AF", "RBBB", "LBBB"], fields="age;sex"),
        "b": told(["af", "RBBB", "LBBB"], rate="250", fields="age"),
        "c": told(["AF", "CRBBB"], leads="II", of="beat"),
    }
    assert list(SurveyResult(sites, {}).mismatches()) == [
        "The label CRBBB is missing or too rare to tell at a, b.",
        "The labels LBBB, RBBB are missing or too rare to tell at c. "
        "A site may lack some of a run's classes.",
        "CRBBB at c is spelt much like RBBB at a, b. If they mean the same, start c with --map CRBBB=RBBB.",
        "Labels are of records at a, b, and of beats at c. One run cannot take both, so choose its sites "
        "with runtime.sites.",
        "The lead V1 is missing or too rare to tell at c. "
        """For those that all have, add --set 'leads=["II"]'.""",
        "The sampling rates differ: 250 Hz at b; 500 Hz at a, c. A run resamples all records to one rate.",
        "The field sex is missing or too rare to tell at b. "
        "A run can use only fields that all its sites have.",
    ]


def test_labels_that_one_site_tells_apart_are_not_taken_for_one():
    both = told(["IRBBB", "CRBBB"])
    assert list(SurveyResult({"a": both, "b": both}, {}).mismatches()) == []


def test_data_that_names_its_sites_is_surveyed_site_by_site(exports, cli):
    code, output = cli("survey", "--data", exports / "findings.csv")
    rows = [line.split() for line in output.splitlines()]
    assert code == 0 and ["Patients", "50", "50"] in rows and ["Label", "SB", "17", "<5"] in rows
    assert "The label SB is missing or too rare to tell at b." in output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Give the server's kit"),
        ("kits/a", "Add --data PATH"),
        ("kits/server --data x", "give a site's kit or none"),
        ("kits/server --map A=B", "--map is for a site"),
        ("kits/server --set rounds=2", "no effect here"),
        ("kits/server --set runtime.sites=['z']", "'z' is not enrolled"),
        ("kits/server --out kits/federation.toml", "not an earlier survey"),
        ("kits/server --wait 0", "a: it did not answer"),
    ],
)
def test_a_wrong_command_says_what_to_do(kits, cli, monkeypatch, arguments, words):
    monkeypatch.chdir(kits.parent)
    code, output = cli("survey", *arguments.split())
    assert code == 1 and words in output
