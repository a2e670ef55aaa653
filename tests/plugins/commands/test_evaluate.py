import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from ecgfed_plugins import evaluate

CLASSES = ["Normal", "RBBB", "Brugada"]


def test_its_scores_are_those_of_predicts_labels(cli, record_run, strangers, save_wfdb):
    for number, recording in enumerate(strangers(15, task="diagnosis")):
        save_wfdb(f"ecgs/{CLASSES[recording.label].lower()}/p{number}/ecg", recording)
    save_wfdb("ecgs/other/p99/ecg", recording)
    code, output = cli("evaluate", record_run, "ecgs", "--out", "scores.json")
    assert code == 0 and "95% intervals over 15 patients" in output and "not a medical device" in output
    assert "fewer than 10 patients has no interval" in output
    cli("predict", record_run, "ecgs", "--out", "out.csv")
    rows = pd.read_csv("out.csv").query("not record.str.startswith('other')")
    true = [name.partition("/")[0] for name in rows.record]
    expected = confusion_matrix(true, rows.label.str.lower(), labels=[name.lower() for name in CLASSES])
    report = json.loads(Path("scores.json").read_text())
    assert report["test"]["confusion"] == expected.tolist()
    assert report["left_out"] == {"no label among the run's classes": 1}


def test_other_data_may_spell_a_class_otherwise(cli, record_run, strangers, save_wfdb):
    folder = shutil.copytree(record_run, Path("run"))
    (folder / "config.toml").write_text(
        'label_map = { NORM = "Normal" }\n' + (folder / "config.toml").read_text()
    )
    for number, recording in enumerate(strangers(4, task="diagnosis")):
        save_wfdb(f"ecgs/{['Normal', 'CRBBB', 'Brugada'][recording.label]}/p{number}/ecg", recording)
    report = evaluate(folder, "ecgs", overrides={"label_map": {"CRBBB": "RBBB"}})
    assert np.sum(report["test"]["confusion"], 1).tolist() == [2, 1, 1]
    assert "Did you mean 'CRBBB'" in cli("evaluate", folder, "ecgs", "--set", "label_map.CRBB=RBBB")[1]


def test_annotated_beats_are_scored_and_mismatches_named(cli, beat_run, strangers, save_wfdb):
    (recording,) = strangers(1, seconds=60)
    save_wfdb("ecgs/a", recording, annotated=True)
    assert cli("evaluate", beat_run, "ecgs", "--out", "scores.json")[0] == 0
    test = json.loads(Path("scores.json").read_text())["test"]
    assert np.sum(test["confusion"]) >= len(recording.annotations.samples) - 2 and test["accuracy"] > 0.85
    assert "none of N, S" in cli("evaluate", beat_run, "simulated", "--set", "dataset.task=diagnosis")[1]
    assert "the model fixes that" in cli("evaluate", beat_run, "ecgs", "--set", "filter=none")[1]


def test_scoring_on_the_training_data_is_announced(cli, beat_run):
    same = ("evaluate", beat_run, "simulated", "--set", "dataset.patients=60", "--set", "dataset.seconds=40")
    assert "flatter" in cli(*same)[1] and "flatter" not in cli(*same, "--set", "dataset.seed=1")[1]
