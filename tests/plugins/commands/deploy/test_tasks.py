"""A site in runs of each task, and what its policy says of them."""

import json
import re

import numpy as np
import pytest

from ecgfed_core import EcgfedError
from ecgfed_core.federation.messages import Introduction
from ecgfed_plugins.commands.deploy.protocol import Consent
from tests.plugins.commands.deploy.visit import MULTILABEL, REGRESSION, STRIPS, Visit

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
    (line,) = re.findall("`(task = .*?)`", visit.invite(MULTILABEL))
    visit.edit_policy('model = ["compact"]', f'model = ["strip_cnn"]\n{line}')
    assert "does not allow loss 'bce'" in (refusal := visit.invite(MULTILABEL)) and "task" not in refusal
    assert np.sum(finished(visit, STRIPS)[1]["test"]["confusion"]) == 10
