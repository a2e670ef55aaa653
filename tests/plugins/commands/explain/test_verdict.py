import pytest

from ecgfed_plugins.commands.explain.verdict import verdict

SOUND = {
    "explained": "labels",
    "data": "test",
    "constant": {"timing": False},
    "all": {"passes": True, "cases": 40},
    "called": {"AF": {"passes": True}, "SB": {"passes": True}},
    "randomised_correlation": 0.1,
}
ONE_FAILS = {"called": {"AF": {"passes": True}, "SB": {"passes": False}}}


@pytest.mark.parametrize(
    ("changes", "doubts", "trust", "reason"),
    [
        ({}, [], "yes", "not that an answer is right"),
        (ONE_FAILS, [], "partly", "not shown for SB"),
        (ONE_FAILS | {"explained": "class"}, [], "yes", "depend on the coloured"),
        ({"randomised_correlation": 0.8}, [], "partly", "untrained network"),
        ({"all": {"passes": True, "cases": 3}}, [], "partly", "only 3 cases"),
        ({"all": {"passes": False, "cases": 40}, "measures": []}, [], "no", "the named measures"),
        ({"constant": {"timing": True}}, [], "no", "whatever the ECG"),
        ({}, ["The model is no better than chance on SB (AUROC 0.510)."], "partly", "scores are poor"),
        ({}, ["The model is no better than chance: its macro AUROC is 0.510."], "no", "beat chance"),
    ],
)
def test_one_verdict_follows_from_the_checks_and_the_scores(changes, doubts, trust, reason):
    judged = verdict(SOUND | changes, doubts)
    assert judged.trust == trust and reason in str(judged)
