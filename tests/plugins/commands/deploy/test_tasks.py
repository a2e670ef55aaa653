"""A site in runs of each task, and what its policy says of them."""

import json
import re

import numpy as np
import pytest

from ecgfed_core import (
    NOISED,
    Checkpoint,
    EcgfedError,
    Final,
    Member,
    Result,
    RunFolder,
    gather,
    write_summary,
)
from ecgfed_core.cli.printing import print_result
from ecgfed_core.data.groups import GROUPED
from ecgfed_core.federation.messages import Introduction
from ecgfed_plugins.commands.deploy.protocol import Consent
from ecgfed_plugins.commands.report.run import write_report
from tests.card import read_card
from tests.plugins.commands.deploy.visit import DP, MULTILABEL, REGRESSION, STRIPS, Visit

POINT = {"operating_point": {"label": "RBBB", "specificity": 0.9}}
RELEASED_POLICY = """
format = 1
insist_on = ["rsa4096"]
fewest_patients = 5
most_held_out = 0.4
[budget]
unit = "patient"
epsilon = 8.0
delta = 0.0001
[allow]
filter = ["bandpass"]
segmenter = ["annotation", "qrs"]
model = ["compact"]
loss = ["ce"]
privacy = ["none", "opacus"]
aggregator = ["fedavg"]
transport = ["plain", "rsa4096", "tenseal"]
"""


def finished(visit, run):
    """The site's introduction, and its own metrics."""
    introduction = visit.begin(run)
    assert isinstance(introduction, Introduction), introduction
    assert visit.instruct("train").update and visit.instruct("finish", 2).test
    return introduction, json.loads((visit.kits / "a" / "runs" / visit.run_id / "metrics.json").read_text())


def test_one_site_serves_several_tasks_with_the_same_held_out_patients(kits, exports):
    visit = Visit(kits, exports / "a.csv")
    assert "Records: 25 RBBB, 17 SB." in visit.log and "Runs may use its fields age, sex." in visit.log
    introduction, metrics = finished(visit, MULTILABEL | {"model.fields": ["age", "sex"]})
    roles = visit.ledger["roles"]
    rows = [line.split(",") for line in (exports / "a.csv").read_text().splitlines()[1:]]
    train, test = ([row for row in rows if roles[f"patient {row[1]}"] == role] for role in ("train", "test"))
    assert introduction.class_counts[:2] == [sum(name in row[2] for row in train) for name in ("RBBB", "SB")]
    assert metrics["test"]["per_class"]["SB"]["support"] == sum("SB" in row[2] for row in test)

    introduction, metrics = finished(visit, REGRESSION | {"model.fields": ["sex"]})
    ages = [float(row[4]) for row in train]
    assert introduction.class_counts == np.histogram(ages, range(0, 121, 20))[0].tolist()
    assert metrics["test"]["mae"] > 0 and visit.ledger["roles"] == roles


def test_a_label_is_unknown_only_where_the_sites_operator_declares_it(kits, exports):
    visit = Visit(kits, exports / "b.csv")
    assert isinstance(visit.invite(MULTILABEL), Consent)
    assert """--set 'dataset.unrecorded=["SB"]'""" in visit.log
    visit.restart({"dataset.unrecorded": ["SB"]})
    cases, sb, controls, not_sb = visit.begin(MULTILABEL).class_counts
    assert (cases + controls, sb, not_sb) == (35, 0, 0)


def test_the_policy_decides_on_task_suspension_and_fields(kits, exports):
    visit = Visit(kits, exports / "a.csv")
    visit.edit_policy('fields = ["age", "sex"]', 'fields = ["sex", "weight"]')
    for run in (REGRESSION, MULTILABEL | {"model.fields": ["age"]}):
        assert "does not let a run use the field age" in visit.invite(run)
    assert "has no field weight" in visit.invite(MULTILABEL | {"model.fields": ["weight"]})
    visit.edit_policy(', "regression"', "")
    assert "does not allow task 'regression'" in visit.invite(REGRESSION)
    visit.edit_policy('suspension = ["skill"]', "suspension = []")
    assert "does not allow suspension 'skill'" in visit.invite(MULTILABEL)
    with pytest.raises(EcgfedError, match="Did you mean 'multilabel'"):
        visit.edit_policy('"single_label", "multilabel"', '"multilable"')


def test_a_policy_of_version_0_1_allows_single_labels_until_its_operator_adds_more(kits, exports):
    (kits / "a" / "policy.toml").write_text(RELEASED_POLICY)
    visit = Visit(kits, exports / "a")
    assert isinstance(visit.invite(), Consent)
    assert "does not allow task 'regression'" in visit.invite(REGRESSION)
    (line,) = re.findall("(task = .*?) under", visit.invite(MULTILABEL))
    visit.edit_policy('model = ["compact"]', f'model = ["strip_cnn"]\n{line}')
    assert "does not allow loss 'bce'" in (refusal := visit.invite(MULTILABEL)) and "task" not in refusal
    assert np.sum(finished(visit, STRIPS)[1]["test"]["confusion"]) == 10


@pytest.mark.parametrize(
    ("run", "data"),
    [(STRIPS | POINT, "a"), (MULTILABEL, "a.csv"), (REGRESSION, "a.csv")],
    ids=["class", "labels", "number"],
)
def test_a_server_shows_noised_figures_as_that(kits, exports, tmp_path, capsys, run, data):
    visit = Visit(kits, exports / data)
    visit.edit_policy("epsilon = 8.0", "epsilon = 1000.0")
    member = Member(introduction=visit.begin(run | {"privacy": DP | {"epsilon": 1000.0}}))
    member.spent = (report := visit.instruct("finish")).spent
    folder, config = RunFolder(tmp_path / "server"), visit.config
    folder.write_config(config, visit.run_id)
    final = {"a": Final(validation=report.validation, test=report.test)}
    write_summary(folder.summary, config, Checkpoint(weights=1, members={"a": member}), final)
    gather(folder, config, config.shape)
    metrics = folder.read_metrics()
    assert member.spent.epsilon < metrics["privacy"]["epsilon"] == 1000
    exact = RunFolder(kits / "a" / "runs" / visit.run_id).read_metrics()["test"]
    key = {"class": "accuracy", "labels": "macro_sensitivity", "number": "mae"}[config.task.targets]
    assert metrics["test"][key] == pytest.approx(exact[key], abs=5 * metrics["test"]["noise"][key])
    capsys.readouterr()
    print_result(Result(folder.path, config, metrics))
    assert "\N{PLUS-MINUS SIGN}" in capsys.readouterr().out
    write_report(folder, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "figures carry noise, and epsilon covers them" in page and "here are exact" not in page
    card = read_card(tmp_path).text
    assert "[redacted]" not in page + card and "epsilon covers them" in card and "no exact count" in card


def test_scores_by_group_leave_only_as_the_policy_allows(kits, exports):
    visit, run = Visit(kits, exports / "a.csv"), REGRESSION | {"score_by": ["sex"]}
    assert "ward" in visit.invite(run | {"score_by": ["ward"]})
    sent = {}
    for fewest, old in ((1, 5), (8, 1)):
        visit.edit_policy(f"fewest_patients = {old}", f"fewest_patients = {fewest}")
        visit.begin(run)
        sent[fewest] = visit.instruct("finish").test[GROUPED]
    own = json.loads((kits / "a" / "runs" / visit.run_id / "metrics.json").read_text())["test"]["groups"][
        "sex"
    ]
    sizes = {name: table["patients"] for name, table in own.items()}
    assert {part["groups"][0]: part["patients"] for part in sent[1]["combinations"]} == sizes
    assert min(sizes.values()) < 8 and sent[8] == {"combinations": [], "withheld": sum(sizes.values())}


def test_no_scores_by_group_leave_a_private_run(kits, exports):
    visit = Visit(kits, exports / "a.csv")
    visit.begin(REGRESSION | {"privacy": DP, "score_by": ["sex"]})
    assert [*visit.instruct("finish").test] == [NOISED]
