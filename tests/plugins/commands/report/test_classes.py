import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from ecgfed_plugins.commands.report.classes import draw_scores
from ecgfed_plugins.shared.scores.tally import Tally, log_odds


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_curves_agree_with_scikit_learn(scale):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 3000, p=[0.8, 0.15, 0.05])
    logits = rng.normal(size=(3000, 4)) * scale + 2 * scale * np.eye(4)[labels]
    tally, classes = Tally.count(logits, labels, histograms=True), list("abcd")
    charts = dict(draw_scores(tally.scores(classes), classes, tally.histograms))
    roc, precise = charts["roc"].axes[0].lines[1:], charts["precision_recall"].axes[0].lines
    assert len(roc) == len(precise) == 3
    for label in range(3):
        truth, (false_rate, recall) = (labels == label, log_odds(logits, label)), roc[label].get_data()
        assert np.trapezoid(recall, false_rate) == pytest.approx(roc_auc_score(*truth), abs=0.001)
        recall, precision = precise[label].get_data()
        for average in (np.diff(recall) @ precision[1:], float(precise[label].get_label()[3:-1])):
            assert average == pytest.approx(average_precision_score(*truth), abs=0.001)
