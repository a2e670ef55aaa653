"""The commands that use a finished model, held against the runs of each task on one manifest."""

import json
import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, roc_auc_score

from ecgfed_core import Examples, Observer, RunFolder, load_cohort, load_model, reopen_data
from ecgfed_core.contracts import Predictions
from ecgfed_plugins import evaluate, explain, inspect, predict
from ecgfed_plugins.commands.audit import membership
from ecgfed_plugins.commands.explain.figures import Picture
from ecgfed_plugins.shared.signal.prepare import resample
from tests.support import TINY, train

RECORDS = 48
LABELS = ["AF", "IAVB", "LAD", "RBBB", "SB", "STach"]
SMALL = {"name": "strip_cnn", "width": 8}
RUNS = {
    "multilabel": {"task": "multilabel", "model": SMALL | {"fields": ["age", "sex"]}},
    "regression": {"task": "regression", "model": "resnet1d", "rounds": 1},
    "records": {"task": {"name": "single_label", "examples": "records"}, "model": SMALL},
    "beats": {"model": TINY["model"], "prior_correction": 0.5},
    "outside": {"task": "height", "plugin_files": [str(Path(__file__).with_name("outside_task.py"))]},
}
# Each task's columns, and how they follow from the outputs that a run's test stores.
VALUES = {
    "multilabel": ([f"p_{label}" for label in LABELS], expit),
    "regression": (["age"], lambda outputs: 60 + 20 * outputs),
    "records": (["p_F", "p_M"], lambda outputs: softmax(outputs, 1)),
    "beats": (["p_F", "p_M"], lambda outputs: softmax(outputs, 1)),
    "outside": (["top", "bottom"], lambda outputs: outputs),
}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory, strangers, save_wfdb):
    """Records of one and of three windows. A single-label run reads `label`, and the others `labels`."""
    folder, rows = tmp_path_factory.mktemp("study"), []
    for number, recording in enumerate(strangers(RECORDS, task="multilabel", seconds=24)):
        signal = resample(recording.signal, recording.rate, 125)[:, : 1250 if number % 3 else None]
        save_wfdb(folder / f"r{number:02d}", replace(recording, signal=signal, rate=125))
        labels = ";".join(name for name, present in recording.findings.items() if present)
        row = {"path": f"r{number:02d}.hea", "patient": number, "site": "ab"[number % 2], "labels": labels}
        rows.append(
            row | {"label": "FM"[number % 2], "age": recording.fields["age"], "sex": "FM"[number % 2]}
        )
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


@pytest.fixture(scope="module")
def run_of(manifest, tmp_path_factory):
    common = {key: TINY[key] for key in ("report", "train", "transport", "runtime")}
    common |= {"rounds": 2, "partitioner": {"sites": 2}, "split": {"test": 0.4, "validation": 0.2}}
    return cache(lambda name: train(common | RUNS[name], data=manifest, out=tmp_path_factory.mktemp(name)))


def predicted(cli, *arguments):
    code, output = cli("predict", *arguments, "--out", "out.csv")
    assert code == 0, output
    return pd.read_csv("out.csv", index_col="record")


@pytest.mark.parametrize("name", RUNS)
def test_predict_and_evaluate_repeat_the_runs_own_test(cli, run_of, manifest, name):
    result, (columns, values) = run_of(name), VALUES[name]
    tested = Predictions.joined([*map(Predictions.load, result.folder.glob("sites/*/test.safetensors"))])
    names = np.array(load_cohort(result.config, Observer()).record_names)[tested.records]
    rows = predicted(cli, result.folder, manifest)
    assert len(rows) == RECORDS and len(names) > 15 and rows.reason.isna().all()
    np.testing.assert_allclose(rows.loc[names, columns], values(tested.as_read), rtol=1e-4, atol=1e-5)

    listed = pd.read_csv(manifest).query("path.str.removesuffix('.hea') in @names")
    listed.assign(path=[manifest.parent / path for path in listed.path]).to_csv("tested.csv", index=False)
    code, output = cli("evaluate", result.folder, "tested.csv", "--out", "scores.json")
    assert code == 0, output
    test, titles = json.loads(Path("scores.json").read_text())["test"], result.config.task.score_titles
    assert all(title in output for title in titles.values()) and "in training" not in output
    assert [test[key] for key in titles] == pytest.approx(
        [result.metrics["test"][key] for key in titles], 1e-4
    )


def test_each_task_has_its_own_columns(cli, run_of, manifest):
    layouts = {
        "multilabel": ["labels", *VALUES["multilabel"][0], "leads", "warning"],
        "regression": ["age", "leads", "warning"],
        "records": ["label", "p_F", "p_M", "leads", "warning"],
        "beats": ["sample", "seconds", "label", "p_F", "p_M", "leads", "detector", "detector_leads"],
        "outside": ["top", "bottom", "pieces", "warning"],
    }
    for name, layout in layouts.items():
        assert list(predicted(cli, run_of(name).folder, manifest.parent)) == [*layout, "reason", "notice"]
    Path("list.csv").write_text("record,age\nr00,50\n")
    assert (
        "not a table of predictions" in cli("predict", run_of(name).folder, manifest, "--out", "list.csv")[1]
    )


def test_labels_are_called_by_the_stored_thresholds(cli, run_of, manifest):
    result = run_of("multilabel")
    thresholds, rows = result.metrics["thresholds"], predicted(cli, result.folder, manifest)
    values = np.vstack([answer.probabilities for answer in predict(result.folder, manifest)])
    called = values > [thresholds[label] for label in LABELS]
    assert (called != (values > 0.5)).any()
    assert rows.labels.fillna("").tolist() == [";".join(np.array(LABELS)[row]) for row in called]
    assert evaluate(result.folder, manifest)["thresholds"] == pytest.approx(thresholds)


def test_an_unrecorded_label_is_not_scored_as_absent(cli, run_of, manifest):
    folder, listed = run_of("multilabel").folder, pd.read_csv(manifest, keep_default_na=False)
    rows, known, true = (
        predicted(cli, folder, manifest),
        listed.site.eq("a").values,
        listed.labels.str.contains("RBBB"),
    )
    listed.loc[~known, "labels"] = listed.labels.str.replace("RBBB", "")
    listed.assign(path=[manifest.parent / path for path in listed.path]).to_csv("list.csv", index=False)
    report = evaluate(folder, "list.csv", overrides={"dataset.unrecorded": {"b": ["RBBB"]}})
    scores, called = report["test"]["per_class"]["RBBB"], rows.labels.fillna("").str.contains("RBBB")
    assert scores["auroc"] == pytest.approx(roc_auc_score(true[known], rows.p_RBBB[known]), abs=0.01)
    assert scores["f1"] == pytest.approx(f1_score(true[known], called[known]))
    assert "RBBB in 24 of 48 records" in " ".join(report["notes"])
    assert (
        "Did you mean 'RBBB'" in cli("evaluate", folder, "list.csv", "--set", 'dataset.unrecorded=["RBB"]')[1]
    )


def test_fields_come_from_the_manifest_or_the_header(cli, run_of, strangers, save_wfdb):
    (recording,), folder = strangers(1, task="multilabel"), run_of("multilabel").folder
    headers = {"header": 80, "young": 20, "overruled": 20, "listed": None, "bare": None, "blank": None}
    for name, age in headers.items():
        save_wfdb(f"ecgs/{name}", recording, comments=[f"Age: {age}", "Sex: Male"] if age else [])
    cells = ["overruled.hea,1,80,", "listed.hea,2,80,M", "blank.hea,3,,M"]
    Path("ecgs/manifest.csv").write_text("\n".join(["path,patient,Age,sex", *cells]))
    rows = predicted(cli, folder, "ecgs")
    assert rows.p_AF["header"] == rows.p_AF["overruled"] == rows.p_AF["listed"] != rows.p_AF["young"]
    assert {name: reason[:6] for name, reason in rows.reason.dropna().items()} == {
        "bare": "no age",
        "blank": "no age",
    }

    Path("ecgs/manifest.csv").write_text("path,patient\nlisted.hea,\n")
    code, output = cli("predict", folder, "ecgs")
    assert code == 0 and "has no patient" in output and "3 records unusable" in output


def test_a_record_that_lacks_a_lead_says_so(cli, run_of, strangers, save_wfdb):
    (recording,) = strangers(1, task="multilabel")
    for count in (12, 10, 9):
        save_wfdb(
            f"ecgs/of{count}",
            replace(recording, signal=recording.signal[:count], leads=recording.leads[:count]),
        )
    rows = predicted(cli, run_of("records").folder, "ecgs")
    assert rows.warning.dropna().to_dict() == {"of10": "Used without lead V5. Used without lead V6"}
    assert rows.leads["of10"].endswith("V4") and rows.label.dropna().index.tolist() == ["of10", "of12"]
    assert rows.reason["of9"].startswith("too few sound leads")


@pytest.mark.parametrize("name", ["multilabel", "regression", "outside"])
def test_the_exported_model_and_its_metadata_give_predicts_answers(cli, run_of, manifest, name):
    result = run_of(name)
    code, output = cli("export", result.folder, "--out", "model.onnx")
    assert code == 0, output
    session = onnxruntime.InferenceSession("model.onnx")
    described, cohort = session.get_modelmeta().custom_metadata_map, load_cohort(result.config, Observer())
    names, rows = list(json.loads(described["inputs"])), predicted(cli, result.folder, manifest)
    assert [given.name for given in session.get_inputs()] == names == list(result.config.model.inputs())
    assert described["pooling"] == (
        "task" if name == "outside" else "batch" if name == "multilabel" else "mean"
    )
    for record in (0, 1):
        examples = Examples(cohort, np.flatnonzero(cohort.records == record), names)
        inputs = (part.numpy() for part in examples.inputs(torch.arange(len(examples))))
        *_, outputs = session.run(None, dict(zip(names, inputs, strict=True)))
        pooled = (np.median if name == "outside" else np.mean)(outputs, 0)
        np.testing.assert_allclose(pooled, rows[VALUES[name][0]].iloc[record], rtol=1e-3, atol=1e-4)
    assert json.loads(described["preprocessing"])["seconds"] == (0.5 if name == "outside" else 10)
    assert json.loads(described.get("thresholds", "{}")) == pytest.approx(
        result.metrics.get("thresholds", {})
    )


def test_the_audit_ranks_whole_records_by_the_tasks_loss(cli, run_of):
    result = run_of("outside")
    code, output = cli("audit", result.folder)
    report = json.loads((result.folder / "audit.json").read_text())
    cohort, held = reopen_data(RunFolder(result.folder), result.config, Observer())
    model = load_model(result.folder)
    trained, tested = (model.predictions(cohort, rows) for rows in (held.train, held.test))
    count = min(len(trained.records), len(tested.records))
    assert code == 0 and "inference on records" in output and report["members"] == count
    losses = np.concatenate([np.square(own.outputs - own.targets).sum(1) for own in (trained, tested)])
    member = np.arange(len(losses)) < len(trained.records)
    assert report["auroc"] == pytest.approx(roc_auc_score(member, -losses), abs=0.06)


@pytest.mark.parametrize(
    ("name", "groups"),
    [("multilabel", {*LABELS, "No label"}), ("regression", None), ("records", {"F", "M"})],
)
def test_the_audit_compares_records_of_like_targets(cli, run_of, monkeypatch, name, groups):
    monkeypatch.setattr(membership, "FEWEST_PER_CLASS", 1)
    folder = run_of(name).folder
    code, output = cli("audit", folder)
    report = json.loads((folder / "audit.json").read_text())
    assert code == 0 and "inference on records" in output and 5 < report["members"] < RECORDS / 2
    assert groups is None or report["per_class"].keys() <= groups


def test_inspect_keeps_the_records_that_a_run_with_fields_keeps(run_of, manifest, listener):
    listed = pd.read_csv(manifest).head(12).drop(columns="label")
    for path in listed.path:
        for file in manifest.parent.glob(path.replace("hea", "*")):
            shutil.copy(file, ".")
    listed.assign(age=listed.age.mask(listed.index == 4)).to_csv("list.csv", index=False)
    rows = inspect("list.csv", "out", observer=listener)
    assert [row.label for row in rows] == [
        ";".join(sorted(own.split(";"))) for own in listed.labels.fillna("")
    ]
    assert all(row.beats > 4 and not row.notes for row in rows)
    assert 'task = "multilabel"' in listener.notes[0] and "could not start" not in " ".join(listener.notes)
    for overrides in ({"task": "regression"}, {"model": RUNS["multilabel"]["model"]}):
        left_out = [row for row in inspect("list.csv", "out", overrides=overrides) if row.left_out]
        assert [(row.record, row.notes[0].reason) for row in left_out] == [("r04", "no age")]
    inspect("list.csv", "out", overrides={"task": "single_label"}, observer=listener)
    assert "could not start" in listener.notes[-1]


@pytest.mark.parametrize(
    ("name", "subjects"),
    [
        ("multilabel", LABELS),
        ("regression", ["higher_age", "lower_age"]),
        ("records", ["F", "M"]),
        ("outside", ["higher_top", "higher_bottom", "lower_top", "lower_bottom"]),
    ],
)
def test_explain_shows_predicts_answer_for_each_output(run_of, manifest, monkeypatch, name, subjects):
    strips, folder = [], run_of(name).folder
    monkeypatch.setattr("ecgfed_plugins.commands.explain.explaining.draw", lambda own, *_: strips.extend(own))
    monkeypatch.setattr("ecgfed_plugins.commands.explain.explaining.as_png", lambda figure: b"")
    monkeypatch.setattr("ecgfed_plugins.commands.explain.explaining.picture_of", lambda *_: Picture(b"", 1))
    explanation = explain(folder, out="out", per_class=1, options={"steps": 2})
    assert [picture.stem.partition("-")[2] for picture in explanation.pictures] == subjects
    listed = pd.read_csv(manifest, keep_default_na=False, index_col="path")
    answers = {answer.record: answer.probabilities[0] for answer in predict(folder, manifest)}
    for output, strip in enumerate(strips):
        row, values = listed.loc[f"{strip.caption[:3]}.hea"], answers[strip.caption[:3]]
        shown = [float(number) for number in re.findall(r"-?\d+\.?\d*", strip.title)]
        assert strip.signal.shape == ((1, 500) if name == "outside" else (12, 1000))
        expected = values.max() if name == "records" else values[output % len(values)]
        assert shown[0] == pytest.approx(expected, rel=0.005, abs=0.006)
        if name == "multilabel":
            assert shown[1] == pytest.approx(run_of(name).metrics["thresholds"][LABELS[output]], abs=0.001)
            assert ("label: present" in strip.title) == (LABELS[output] in row.labels.split(";"))
            assert f"age {row.age:g}" in strip.caption
        elif name == "regression":
            assert shown[1] == row.age
