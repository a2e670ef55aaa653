"""Runs with a diagnosis for each record: several datasets, cross-validation, and starting from a model."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ecgfed_core import EcgfedError, Result, load_config, load_model, read_weights
from ecgfed_core.cli.printing import print_result
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.split import deal_sites
from ecgfed_core.observer import Observer
from ecgfed_core.storage import write_json
from ecgfed_core.store.folder import PREDICTIONS, RunFolder
from ecgfed_plugins.shared.scores.operating_point import achieved
from ecgfed_plugins.shared.scores.tally import scores_of
from tests.support import TINY, train

DIAGNOSIS = TINY | {"dataset": {"name": "simulated", "task": "diagnosis", "patients": 60}, "rounds": 2}
FOLDS = {"split.folds": 3, "final_model": False}


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    return train(DIAGNOSIS, FOLDS, out=tmp_path_factory.mktemp("folds"))


def test_every_record_is_scored_once_out_of_fold(validated):
    pooled = Predictions.joined([Predictions.load(path) for path in validated.folder.rglob(PREDICTIONS)])
    test = validated.metrics["test"]
    assert (
        sorted(pooled.records) == list(range(60))
        and np.sum(test["confusion"]) == 60
        and test["unit"] == "record"
    )
    auroc, (low, high) = test["per_class"]["RBBB"]["auroc"], test["intervals"]["per_class"]["RBBB"]["auroc"]
    assert auroc == pytest.approx(roc_auc_score(pooled.targets == 1, pooled.outputs[:, 1]), abs=0.001)
    assert low <= auroc <= high
    with pytest.raises(EcgfedError, match=r"a model for each fold.*final_model=true"):
        load_model(validated.folder)
    assert load_model(validated.folder / "folds/2").shape.unit == "record"


def test_no_fold_trains_on_its_test_patients_and_each_has_its_share_of_each_class():
    for fold in range(3):
        config = load_config(DIAGNOSIS, overrides=FOLDS | {"split.fold": fold})
        cohort = load_cohort(config, Observer())
        for own in deal_sites(cohort, config).values():
            seen = np.r_[own.train, own.validation]
            assert set(cohort.patients[own.test]).isdisjoint(cohort.patients[seen])
            for label in range(3):
                tested, rest = (
                    len(set(cohort.patients[rows[cohort.targets[rows] == label]]))
                    for rows in (own.test, seen)
                )
                assert abs(tested - (tested + rest) / 3) < 1.5


def test_cross_validation_resumes(validated):
    class Stop(Observer):
        def progress(self, task, done, total):
            if (task, done) == ("Folds", 2):
                raise RuntimeError

    with pytest.raises(RuntimeError):
        train(DIAGNOSIS, FOLDS, out="run", observer=Stop())
    assert train(DIAGNOSIS, FOLDS, out="run", resume=True).metrics["test"] == validated.metrics["test"]


def test_every_folds_notes_and_losses_are_kept(validated, capsys):
    shutil.copytree(validated.folder, "run")
    spend = {"epsilon": 1.0, "delta": 0.25, "unit": "patient", "guaranteed": True}
    for number, notes in enumerate([["All."], ["All.", "Two."], ["Last.", "All.", "Two."]]):
        fold = RunFolder(Path(f"run/folds/{number}"))
        privacy = spend | {"sites": {"a": spend | {"steps": 5}}}
        write_json(fold.metrics, fold.read_metrics() | {"notes": notes, "privacy": privacy})
    Path("run/metrics.json").unlink()
    metrics = train(DIAGNOSIS, FOLDS, out="run", resume=True).metrics
    notes = [note for note in metrics["notes"] if "than chance" not in note]
    assert notes == ["All.", "Folds 1, 2: Two.", "Fold 2: Last."] and "fold" not in metrics
    assert (metrics["privacy"]["epsilon"], metrics["privacy"]["sites"]["a"]["steps"]) == (3, 15)
    print_result(Result(fold.path, validated.config, fold.read_metrics()))
    assert "one fold of 3 alone" in capsys.readouterr().out


def test_an_operating_point_is_judged_at_the_sites_that_have_its_class(validated, capsys):
    def site(confusion):
        return {"test": scores_of(np.array(confusion), None, classes), "suspended_rounds": []}

    classes = validated.metrics["classes"]
    sites = {"holder": site([[87, 0, 13], [0, 0, 0], [5, 0, 15]]), "other": site(np.diag([800, 100, 0]))}
    metrics = {key: value for key, value in validated.metrics.items() if key != "folds"} | {"sites": sites}
    point = achieved(metrics, classes[2], 0.9)
    assert [point[key] for key in ("specificity", "recall", "met")] == [0.87, 0.75, False]
    print_result(Result(Path(), validated.config, metrics | {"operating_point": point}))
    output = capsys.readouterr().out
    assert "MISSED: specificity 0.9 was asked, and 0.870 reached on 100 test controls at holder." in output
    assert re.search(rf"holder +{classes[2]} +0.750 +0.536 +0.870", output)


def test_each_fold_and_the_report_say_what_the_operating_point_achieved():
    point = {"operating_point": {"label": "RBBB", "specificity": 0.99}, "split.folds": 2, "report": True}
    result = train(DIAGNOSIS, point | {"split.validation": 0.3})
    parts = [
        Predictions.joined([Predictions.load(path) for path in folder.rglob(PREDICTIONS)])
        for folder in (result.folder, result.folder / "folds/0", result.folder / "folds/1")
    ]
    reached = [np.mean(own.outputs.argmax(1)[own.targets != 1] != 1) for own in parts]
    told = [own["operating_point"]["specificity"] for own in (result.metrics, *result.metrics["folds"])]
    assert told == pytest.approx(reached)
    page = (result.folder / "report.html").read_text()
    assert f"0.99 was asked, and {reached[0]:.3f} reached" in page and "<th>Fold 1</th>" in page


def test_cross_validation_is_refused_under_dp():
    with pytest.raises(EcgfedError, match="spend the budget again"):
        load_config(DIAGNOSIS, overrides=FOLDS | {"privacy": "opacus"})


def test_three_hospitals_are_three_sites(real_data):
    config = load_config({"dataset": ["brugada_huca", "ptbxl", "cinc"], "partitioner": "by_site"})
    cohort = load_cohort(config, Observer())
    held = {name: set(cohort.targets[own.train]) for name, own in deal_sites(cohort, config).items()}
    assert cohort.shape.classes == ["Normal", "Brugada", "RBBB"] and len(cohort.shape.leads) == 12
    assert held == {"brugada_huca": {0, 1}, "cinc": {0, 2}, "ptbxl": {0, 2}}
    patient = dict(zip(cohort.record_names, cohort.record_patients, strict=True))
    twins = [(841869, 844915), (972330, 1220716), (1228746, 1366050), (1303729, 1307673)]
    assert all(patient[f"brugada_huca/{one}"] == patient[f"brugada_huca/{other}"] for one, other in twins)
    assert load_config(config.table()).table() == config.table()


def test_datasets_that_label_different_things_are_refused():
    with pytest.raises(EcgfedError, match="mitdb labels beats, ptbxl labels records"):
        load_config({"dataset": ["mitdb", "ptbxl"]})


def test_init_from_starts_at_another_runs_weights(finished):
    start = {"init_from": str(finished.folder), "rounds": 0, "seed": 4}
    started, ended = (load_model(own.folder).network for own in (train(TINY, start), finished))
    np.testing.assert_array_equal(read_weights(started), read_weights(ended))
    for change, message in [
        ({"leads": ["V1"]}, "has leads"),
        ({"model.width": 4}, "another model"),
        ({"init_from": "x"}, "not a run"),
    ]:
        with pytest.raises(EcgfedError, match=message):
            train(TINY, start | change, out="same")


def test_a_detectors_errors_show_in_the_end_to_end_score():
    test = train(TINY, {"segmenter": "qrs", "dataset.noise": 6}).metrics["test"]
    whole, right = test["end_to_end"], np.trace(test["confusion"])
    assert whole["accuracy"] == pytest.approx(
        right / (np.sum(test["confusion"]) + whole["missed"] + whole["spurious"])
    )
    assert whole["accuracy"] < test["accuracy"]


def test_under_a_split_by_beat_a_record_still_counts_once():
    assert 50 < np.sum(train(DIAGNOSIS, {"split.by": "beat", "rounds": 0}).metrics["test"]["confusion"]) <= 60


def test_too_many_folds_are_refused_before_the_first():
    with pytest.raises(EcgfedError, match="Use fewer folds"):
        train(DIAGNOSIS, {"split.folds": 21}, out="run")
    assert not Path("run").exists()
