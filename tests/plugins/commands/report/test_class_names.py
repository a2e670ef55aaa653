from ecgfed_plugins.commands.report.class_names import meanings
from ecgfed_plugins.dataset.challenge2021 import LABELS


def meant(classes, unit="record", simulated=False, **dataset):
    metrics = {"classes": list(classes), "test": {"unit": unit}, "simulated_data": simulated}
    return meanings({"dataset": dataset}, metrics)


def test_the_challenges_labels_are_spelt_out_by_their_codes():
    words = meant(LABELS, diagnoses=LABELS)
    assert list(words) == list(LABELS) and words["AF"] == "atrial fibrillation or flutter"
    assert meant(["AF", "LAD"], diagnoses={"AF": ["164889003"], "LAD": ["1"]}) == {
        "AF": "atrial fibrillation"
    }


def test_a_hospitals_own_names_are_not_guessed_at():
    assert meant(["LAD", "AF"]) == meant("NV") == meant("FM", "beat") == {}
    assert meant(["LAD"], simulated=True, task="multilabel") == {"LAD": "left axis deviation"}


def test_beats_are_spelt_out_unless_classes_were_merged():
    assert (
        meant("NSVFQ", "beat")["V"] == meant("NV", "patient", per="beat")["V"] == "ventricular ectopic beat"
    )
    assert list(meant("NV", "beat", label_map={"F": "V"})) == ["N"]
