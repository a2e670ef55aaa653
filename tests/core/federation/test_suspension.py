import pytest

from benchmarks import faults
from ecgfed_core.contracts import Suspension
from ecgfed_core.federation.health import Health
from ecgfed_core.federation.suspension import Standing, review
from tests.support import history, train

WELL = Health(loss=0.2, skill=0.95, local_skill=0.98)
BROKEN = Health(loss=5.0, skill=0.02, local_skill=0.05)
DIFFERENT = Health(loss=5.0, skill=0.02, local_skill=0.9)
HARD = Health(loss=3.0, skill=0.6, local_skill=0.7)
BORDERLINE = Health(loss=3.0, skill=0.4, local_skill=0.4)
IDLE = Health(loss=5.0, skill=0.02)


def course(own, peers=None):
    standings, verdicts = dict.fromkeys("abcd", Standing()), []
    for mine, theirs in zip(own, peers or [WELL] * len(own), strict=True):
        standings = review(
            standings, dict.fromkeys("bcd", theirs) | ({"a": mine} if mine else {}), Suspension()
        )
        assert not any(standings[peer].suspended_for for peer in "bcd")
        verdicts.append(standings["a"].suspended_for)
    return verdicts


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ([BROKEN] * 4 + [DIFFERENT], [None, None, "streak", "streak", None]),
        ([BROKEN, BROKEN, DIFFERENT, BROKEN, BROKEN], [None] * 5),
        ([BROKEN, None, IDLE, BROKEN, BROKEN], [None] * 4 + ["streak"]),
        ([WELL, BROKEN, DIFFERENT, WELL], [None, "jump", "jump", None]),
        ([BROKEN] * 3 + [BORDERLINE], [None, None, "streak", "streak"]),
        ([BORDERLINE] * 4, [None] * 4),
        ([DIFFERENT] * 5, [None] * 5),
        ([WELL, HARD, HARD, HARD], [None] * 4),
    ],
)
def test_the_rules(own, expected):
    assert course(own) == expected


def test_nobody_is_blamed_for_a_model_that_fails_everyone():
    rounds = [WELL, BROKEN, BROKEN, BROKEN, BROKEN]
    assert course(rounds, peers=rounds) == [None] * 5


RUN = {
    "extends": "quickstart",
    "rounds": 6,
    "transport": "plain",
    "train": {"epochs": 1},
    "runtime": {"workers": 1},
}


def suspended(result):
    return {
        name: site["suspended_rounds"]
        for name, site in result.metrics["sites"].items()
        if site["suspended_rounds"]
    }


@pytest.mark.parametrize("fault", ["shuffled", "noise"])
def test_a_site_that_is_broken_from_the_start_is_suspended(fault):
    result = train(RUN, {"runtime": {"name": "faulty", "fault": fault, "workers": 1}}, plugins=[faults])
    assert suspended(result) == {"site-1": [3, 4, 5, 6]}
    assert "abnormal 3 rounds running" in history(result, "site-1")[2]["reason"]


@pytest.mark.parametrize("fault", ["shuffled", "noise", "swapped"])
def test_a_site_that_breaks_is_suspended_at_once_and_returns_when_mended(fault):
    runtime = {"name": "faulty", "fault": fault, "first": 4, "last": 5, "workers": 1}
    result = train(RUN, {"runtime": runtime}, plugins=[faults])
    assert suspended(result) == {"site-1": [4, 5]}
    rows = history(result, "site-1")
    assert "loss jumped" in rows[3]["reason"] and (rows[5]["status"], rows[5]["reason"]) == (
        "trained",
        "passed its re-check",
    )
    assert [row["reason"] for row in history(result, "all")][2:] == [
        "5 site(s)",
        "4 site(s)",
        "4 site(s)",
        "5 site(s)",
    ]


@pytest.mark.parametrize("by", ["patient", "beat"])
def test_sites_that_only_differ_stay(by):
    assert suspended(train(RUN, {"partitioner": {"name": "dirichlet", "alpha": 0.1}, "split.by": by})) == {}
