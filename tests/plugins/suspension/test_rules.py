import tomllib

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks import faults
from ecgfed_core.contracts.task import Contrast
from ecgfed_plugins.suspension.evidence import Evidence, WeightedSkill
from ecgfed_plugins.suspension.probe import skill_on
from ecgfed_plugins.suspension.ranking import probe_rows
from ecgfed_plugins.suspension.rules import Limits, Record, review
from tests.support import history, train

WELL = Evidence(loss=0.2, skill=0.95, local_skill=0.98)
BROKEN = Evidence(loss=5.0, skill=0.02, local_skill=0.05)
DIFFERENT = Evidence(loss=5.0, skill=0.02, local_skill=0.9)
HARD = Evidence(loss=3.0, skill=0.6, local_skill=0.7)
BORDERLINE = Evidence(loss=3.0, skill=0.4, local_skill=0.4)
IDLE = Evidence(loss=5.0, skill=0.02)


def health(skill, error=0.1, local=None, loss=1.0, private=False, **contrasts):
    """With that skill on the contrast `easy`, unless others are given."""
    parts = {
        name: WeightedSkill(skill=value, weight=1.0) for name, value in (contrasts or {"easy": skill}).items()
    }
    return Evidence(
        loss=loss,
        skill=skill,
        error=error,
        contrasts=parts,
        local_skill=skill if local is None else local,
        local_error=error,
        local_contrasts=parts,
        private=private,
    )


PEER = health(0.8, loss=0.2, easy=0.95, middling=0.95, subtle=0.05)


def course(own, peers=None, start=None, **rules):
    standings, verdicts = dict.fromkeys("bcd", Record()) | {"a": start or Record()}, []
    for mine, theirs in zip(own, peers or [WELL] * len(own), strict=True):
        standings = review(
            standings,
            dict.fromkeys("bcd", theirs) | ({"a": mine} if mine else {}),
            Limits(**{"jump": 2.0, "patience": 3, "skill": 0.35} | rules),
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


@pytest.mark.parametrize(
    ("own", "is_sound"),
    [
        pytest.param(health(0.0), False, id="no skill on many patients"),
        pytest.param(health(0.0, error=0.2, private=True), False, id="the same under DP"),
        pytest.param(health(0.0, error=0.58), True, id="one patient in a class"),
        pytest.param(health(-0.9, error=0.55, private=True), True, id="few strangers who are misread"),
        pytest.param(health(0.2, error=0.42, private=True), True, id="too few to outweigh DP noise"),
        pytest.param(health(0.2, error=0.05), True, id="hard, but clearly above chance"),
        pytest.param(health(0.0, subtle=0.0), True, id="a contrast on which the peers fail too"),
        pytest.param(health(0.0, private=True, rare=0.0), True, id="the only holder under DP"),
        pytest.param(health(0.0, rare=0.0), False, id="the only holder, even of what was trained on"),
    ],
)
def test_a_site_is_suspended_only_on_evidence(own, is_sound):
    assert course([own] * 4, [PEER] * 4) == ([None] * 4 if is_sound else [None, None, "streak", "streak"])


@pytest.mark.parametrize(
    ("own", "returns"),
    [
        (health(0.2, error=0.05), True),
        (health(0.0, error=0.58), True),
        (health(0.0, subtle=0.0), True),
        (health(0.38, error=0.5, private=True), True),
        (health(0.25, error=0.1), False),
    ],
)
def test_a_site_returns_when_the_evidence_against_it_is_well_gone(own, returns):
    assert course([own], [PEER], start=Record(suspended_for="streak")) == [None if returns else "streak"]


def test_after_a_jump_a_site_returns_by_learning_unless_it_contradicts_the_global_model():
    forgotten = health(0.1, local=0.9, loss=5.0, easy=0.2, middling=0.0)
    swapped = health(0.1, local=0.9, loss=5.0, easy=0.9, middling=-0.7)
    noise = health(0.0, loss=5.0)
    assert course([PEER] + [forgotten] * 5, [PEER] * 6) == [None, "jump", "jump", "jump", None, None]
    for spoilt in (swapped, noise):
        assert course([PEER] + [spoilt] * 5, [PEER] * 6) == [None] + ["jump"] * 5


def test_peers_whose_own_models_got_lucky_do_not_raise_what_is_expected():
    lucky = health(0.5).model_copy(update={"local_skill": 1.0, "local_contrasts": health(1.0).contrasts})
    assert course([health(0.2, error=0.33)] * 4, [lucky] * 4) == [None] * 4


def test_the_options_move_the_lines():
    hard, broken = health(0.5, error=0.05), health(0.1, loss=1.0)
    assert course([hard] * 3, [PEER] * 3) == [None] * 3
    assert course([hard] * 3, [PEER] * 3, skill=0.8)[-1] == "streak"
    assert course([broken] * 3, [PEER] * 3, skill=0.05) == [None] * 3
    assert course([broken], [PEER], patience=1) == ["streak"]
    assert [course([PEER, broken], [PEER] * 2, jump=jump)[-1] for jump in (4.0, 6.0)] == ["jump", None]


def test_a_site_that_an_older_checkpoint_holds_suspended_returns():
    stored = Record.model_validate_json(
        '{"suspended_for": "streak", "reason": "abnormal 3 rounds running", "streak": 0,'
        ' "last": {"loss": 0.9, "skill": 0.14, "local_skill": 0.17}}'
    )
    assert course([health(0.14, error=0.18, private=True, rare=0.14)], [PEER], start=stored) == [None]


def two_classes(log_odds, labels, patients):
    """The skill of scores that follow the waveform alone."""

    def contrast(scores, truth):
        return {"N against V": Contrast(scores, truth == 0, truth == 1)}

    swapped = np.roll(log_odds, 1)
    return skill_on(
        contrast(log_odds, labels), contrast(swapped, labels), contrast(swapped, np.roll(labels, 1)), patients
    )


def test_skill_on_two_classes_is_their_rescaled_auroc():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4000)
    log_odds = labels + rng.normal(size=4000)
    skill = two_classes(log_odds, labels, np.arange(4000))
    assert skill.value == pytest.approx(2 * roc_auc_score(labels, log_odds) - 1, abs=0.01)
    assert skill.contrasts == {"N against V": WeightedSkill(skill=skill.value, weight=1.0)}


@pytest.mark.parametrize(("cases", "controls", "beats"), [(3, 20, 1), (3, 20, 8), (12, 12, 8)])
def test_the_error_is_what_chance_gives_on_that_many_patients_however_many_their_beats(
    cases, controls, beats
):
    rng = np.random.default_rng(0)
    diagnoses = np.repeat([1, 0], [cases, controls])
    draws = rng.normal(size=(300, cases + controls))
    spread = np.std([2 * roc_auc_score(diagnoses, draw) - 1 for draw in draws])
    patients = rng.permutation(np.repeat(np.arange(cases + controls), beats))
    assert two_classes(draws[0, patients], diagnoses[patients], patients).error == pytest.approx(
        spread, rel=0.12
    )


def test_a_probe_reaches_every_patient_and_keeps_rare_classes():
    patients = np.concatenate([np.zeros(5000, int), np.arange(1, 51), [0, 1, 2]])
    labels = np.repeat([0, 1], [5050, 3])
    rows = probe_rows(labels, patients, 100, np.random.default_rng(0))
    assert np.bincount(labels[rows]).tolist() == [100, 3] and len(set(rows)) == 103
    assert set(patients[rows][labels[rows] == 0]) == set(range(51))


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
        "5 sites",
        "4 sites",
        "4 sites",
        "5 sites",
    ]


@pytest.mark.parametrize("by", ["patient", "beat"])
def test_sites_that_only_differ_stay(by):
    assert suspended(train(RUN, {"partitioner": {"name": "dirichlet", "alpha": 0.1}, "split.by": by})) == {}


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("false_suspension", {"privacy.repeatable_noise": True}),
        ("huca_suspended", {"privacy.repeatable_noise": True}),
        ("mitdb_15_suspended", {"seed": 1}),
    ],
)
def test_sound_sites_with_hard_classes_or_few_patients_stay(cases, case, changes):
    quick = {"rounds": 4, "transport": "plain", "report": False, "runtime.workers": 1}
    # The cases are of the single-label run that was called hospitals.
    text = (cases / "runs" / f"{case}.toml").read_text().replace('"hospitals"', '"hospitals-single-label"')
    result = train(tomllib.loads(text), quick | changes)
    assert suspended(result) == {}
    assert all(row["skill"] for row in history(result) if row["site"] != "all")
