import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from ecgfed_plugins.commands.audit.membership import attack, audit, match_by_class, permutation_test
from tests.support import TINY, train

# So noisy that only learning beats by heart lowers the loss.
NOISY = TINY | {
    "dataset": {"patients": 20, "seconds": 40, "noise": 30},
    "filter": "none",
    "model": "compact",
    "partitioner": {"sites": 1},
    "split": {"by": "beat", "validation": 0, "test": 0.5},
}


def test_an_overfitted_model_is_detected(cli):
    folder = train(NOISY, {"rounds": 1, "train": {"epochs": 60, "learning_rate": 0.003}}).folder
    code, output = cli("audit", folder)
    report = json.loads((folder / "audit.json").read_text())
    assert code == 0 and "The model leaks" in output and "simulated" in output
    assert report["auroc_interval"][0] > 0.55


@pytest.mark.parametrize("by", ["beat", "patient"])
def test_an_untrained_model_reads_as_chance(cli, by):
    folder = train(NOISY, {"rounds": 0, "split.by": by, "dataset.patients": 60}).folder
    assert "reads as chance" in cli("audit", folder)[1]
    low, high = json.loads((folder / "audit.json").read_text())["auroc_interval"]
    assert low < 0.5 < high


def test_the_ceiling_is_given_only_for_the_protected_unit():
    private = NOISY | {"model": "spectral_mlp", "privacy": {"name": "opacus", "unit": "beat"}, "rounds": 1}
    assert audit(train(private).folder)["true_positive_rate_ceiling"] == pytest.approx(np.e / 100, rel=0.01)
    assert audit(train(private, {"split.by": "patient"}).folder)["true_positive_rate_ceiling"] is None


def test_the_figures_are_scikit_learns_and_clusters_widen_the_interval():
    rng, member, patients = np.random.default_rng(0), np.arange(4000) < 2000, np.arange(4000) // 100
    scores = (rng.normal(size=4000) + rng.normal(size=40)[patients] + member).round(1)
    by_beat, by_patient = (attack(scores, member, units, rng) for units in (np.arange(4000), patients))
    false, true, _ = roc_curve(member, scores, drop_intermediate=False)
    assert by_beat["auroc"] == pytest.approx(roc_auc_score(member, scores))
    assert by_beat["true_positive_rate"] == pytest.approx(true[false <= 0.01].max())
    assert np.ptp(by_patient["auroc_interval"]) > 4 * np.ptp(by_beat["auroc_interval"]) > 0.08


def test_members_and_others_are_matched_by_class():
    labels = np.repeat([0, 1, 2, 0, 1, 2], [500, 20, 50, 100, 80, 3])
    rows, member = match_by_class(labels, np.arange(570), np.arange(570, 753), np.random.default_rng(0))
    assert (
        np.bincount(labels[rows[member]]).tolist() == np.bincount(labels[rows[~member]]).tolist() == [100, 20]
    )
    assert rows[member].max() < 570 <= rows[~member].min()


def test_few_patients_seldom_pass_for_a_leak():
    rng, patients = np.random.default_rng(0), np.arange(400) // 50
    p_values = [
        permutation_test(rng.normal(size=8)[patients], patients < 5, patients, rng) for _ in range(40)
    ]
    assert min(p_values) > 0.01 and 0.35 < np.mean(p_values) < 0.65
