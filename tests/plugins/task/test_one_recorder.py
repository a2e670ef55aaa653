"""The `hospitals` run on simulated patients: north recorded only Brugada, and the others only RBBB."""

from dataclasses import replace

from ecgfed_plugins.dataset.simulated import Simulated
from tests.support import hooks_for, train


class OneLabelEach(Simulated):
    name = "one_label_each"

    def read(self, source):
        recording = super().read(source)
        recorded = "Brugada" if source.site == "north" else "RBBB"
        return replace(recording, findings={recorded: self.classes()[recording.label] == recorded})


def test_each_diagnosis_is_learnt_and_scored_only_where_it_was_recorded():
    small = {
        "dataset": {"name": "one_label_each", "task": "diagnosis", "patients": 360, "seconds": 4},
        "task.seconds": 4,
        "rounds": 2,
        "split": {"folds": "none", "test": 0.4},
        "transport": "plain",
        "report": False,
        "runtime.workers": 1,
    }
    metrics = train("hospitals", small, plugins=hooks_for(OneLabelEach)).metrics
    north, east = (metrics["sites"][name]["test"]["per_class"] for name in ("north", "east"))
    assert north["RBBB"]["auroc"] is None and east["Brugada"]["auroc"] is None
    for scores in (north["Brugada"], east["RBBB"]):
        assert scores["auroc"] > 0.9 and scores["sensitivity"] >= 0.75 and scores["specificity"] >= 0.8
    assert not any(site["suspended_rounds"] for site in metrics["sites"].values())
