import base64
import csv
import re
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest

from benchmarks import faults
from ecgfed_core import PREDICTIONS
from ecgfed_core.contracts import Predictions
from ecgfed_core.errors import UnusableRecordError
from ecgfed_core.federation.history import History, Row
from ecgfed_core.storage import save_arrays, write_json
from ecgfed_core.store.folder import RunFolder
from ecgfed_plugins.commands.report.run import write_report
from ecgfed_plugins.dataset.simulated import Simulated
from ecgfed_plugins.shared.scores.score_counts import read_histograms
from ecgfed_plugins.shared.scores.tally import scores_of
from tests.browser import browsing, swiped
from tests.card import read_card
from tests.support import TINY, hooks_for, train

REPORTED = TINY | {"report": True}
SETS = ("Training", "Validation", "Test")
HOSTILE = ["<script>alert(1)</script>", '"><img src=x>', "=$\\frac{$ {{7*7}}", "_心\x01", "W" * 200]


class Clinic(Simulated):
    name = "clinic"
    simulated = False
    path: str = "/data/smith"

    def notes(self, config):
        yield f"Read from {self.path} today."

    def classes(self):
        return tuple(HOSTILE)

    def read(self, source):
        if source in self.sources(None)[:2]:
            raise UnusableRecordError("broken header", "smith.hea")
        return super().read(source)


def read(folder):
    """The page, and the SVG of each of its figures."""
    html = (folder / "report.html").read_text()
    images = re.findall(r'<figure id="(\w+)"><img src="[^,]*,([^"]*)"', html)
    return re.sub(r'src="[^"]*"', "", html), {name: base64.b64decode(svg).decode() for name, svg in images}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    dataset = TINY["dataset"] | {"name": "clinic"}
    return train(
        REPORTED | {"dataset": dataset}, plugins=hooks_for(Clinic), out=tmp_path_factory.mktemp("run")
    )


def test_the_page_works_offline_on_a_phone_and_names_stay_text(clinic):
    with browsing(clinic.folder / "report.html", width=375) as (page, requests):
        text = page.inner_text("body")
        assert all(name in text for name in HOSTILE) and "not a medical device" in text
        assert f"{clinic.metrics['test']['balanced_accuracy']:.3f}" in page.inner_text(".tiles")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 10
        assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [0, 375]
    assert requests == []


def test_large_counts_are_whole_on_a_tablet_and_rows_keep_their_names_on_a_phone(finished):
    folder, metrics = RunFolder(shutil.copytree(finished.folder, Path("run"))), deepcopy(finished.metrics)
    for part in ("validation", "test"):
        metrics[part]["per_class"]["N"]["support"] = 1_234_567
    metrics["sites"]["site-0"]["class_counts"]["N"] = 12_345_678
    write_json(folder.metrics, metrics)
    write_report(folder, folder.path / "report.html")
    with browsing(folder.path / "report.html", width=390) as (page, _):
        assert swiped(page, ".scroll", "tr:not(.band) > :first-child, .band span") == []
        for width in (1024, 1280):
            page.set_viewport_size({"width": width, "height": 900})
            assert swiped(page, ".scroll", "td") is None
        recalls = {
            name: row["recall"] for name, row in metrics["test"]["per_class"].items() if row["support"]
        }
        marked = [text.split()[0] for text in page.locator("th:has(.weakest)").all_inner_texts()]
        assert marked == [name for name, recall in recalls.items() if recall == min(recalls.values())]
        assert "S: supraventricular ectopic beat" in page.inner_text(".glossary")


def test_records_are_counted_and_never_named(clinic):
    html, figures = read(clinic.folder)
    with (clinic.folder / "records.csv").open() as file:
        names = [row["record"] for row in csv.DictReader(file)]
    assert clinic.metrics["records"] == {"left_out": {"broken header": 2}, "mended": {}}
    assert "<th>broken header</th><td>2</td>" in html and "Read from [redacted] today." in html
    secrets = [*names, "smith", str(clinic.folder), "Simulated data"]
    assert [word for word in secrets if word in html + "".join(figures.values())] == []


def test_the_card_accounts_for_every_record_and_keeps_names_as_text(clinic):
    card = read_card(clinic.folder)
    stages = {row[0]: row[1:] for row in card.rows}
    assert stages["Read"][0] == "24" and stages["Left out: broken header"][0] == "2"
    assert stages["Kept"] == ["22", "22"] and sum(int(stages[own][1]) for own in SETS) == 22
    tested = [Predictions.load(path) for path in clinic.folder.glob(f"sites/*/{PREDICTIONS}")]
    assert stages["Test"][1] == str(len(np.unique(Predictions.joined(tested).patients)))
    assert all(name.replace("\x01", "?") in card.text for name in HOSTILE)
    assert "Read from [redacted] today." in card.text and "smith" not in card.text
    assert stages["Balanced accuracy"][0].startswith(f"{clinic.metrics['test']['balanced_accuracy']:.3f}")


def test_the_page_needs_neither_data_nor_plugins_nor_parties(clinic, cli):
    shutil.copytree(clinic.folder, "shared", ignore=shutil.ignore_patterns("server", "sites", "re*"))
    assert cli("report", "shared")[0] == 0
    assert read(Path("shared")) == read(clinic.folder)
    assert read_card(Path("shared")) == read_card(clinic.folder)


def test_the_stored_histograms_give_the_scores(clinic):
    test, histograms = clinic.metrics["test"], read_histograms(RunFolder(clinic.folder))
    assert [own.auroc() for own in histograms] == [row["auroc"] for row in test["per_class"].values()]


def test_under_dp_only_what_sites_released_is_shown(finished):
    privacy = {"name": "opacus", "epsilon": 4, "repeatable_noise": True}
    result = train(REPORTED, {"privacy": privacy, "init_from": str(finished.folder), "average_last": 1.0})
    html, figures = read(result.folder)
    assert f"mean of the last {result.config.rounds} rounds" in html and "with local noise" in html
    assert "Epsilon per patient (no guarantee)" in figures["epsilon"] and "loss" not in figures
    assert "No privacy guarantee" in html and "Training patients (noised)" in html
    assert result.metrics["test"]["intervals"] and "95%" not in html and "do not release these counts" in html
    card = read_card(result.folder)
    assert finished.folder.name not in html + card.text and "with no guarantee" in card.text
    assert "Kept" not in card.text and not (result.folder / "patient_flow.json").exists()
    released = [[name, str(site["train_patients"])] for name, site in result.metrics["sites"].items()]
    assert all(own in [row[:2] for row in card.rows] for own in released)
    assert re.search(
        r"Protection.*once by each.*</dl>\s*<dl class=.tiles.*here are exact.*Learning", html, re.DOTALL
    )
    assert all("Simulated data" in text for text in (html, *figures.values()))


def test_cross_validation_has_one_pooled_report():
    dataset = {"name": "simulated", "task": "diagnosis", "patients": 30}
    folder = train(REPORTED | {"dataset": dataset}, {"rounds": 1, "split.folds": 2}).folder
    html, figures = read(folder)
    assert ["Tested, each in one of 2 folds", "30", "30"] in read_card(folder).rows
    assert list(folder.rglob("*.html")) == [folder / "report.html"]
    assert "On 30 test records" in html and {"loss", "roc", "holdings"} <= figures.keys()
    write_report(RunFolder(folder / "folds/1"), folder / "folds/1/report.html")
    one, figures = read(folder / "folds/1")
    assert "One fold" not in html and all("One fold of 2" in text for text in (one, *figures.values()))


@pytest.mark.parametrize(
    ("changes", "said", "absent"),
    [
        ({"rounds": 0, "partitioner.sites": 1}, "no rounds of training", "time"),
        ({"rounds": 1, "split.test": 0.0, "split.validation": 0.0}, "No test set", "confusion"),
        ({"rounds": 1, "transport": "tenseal", "split.by": "beat"}, "Homomorphic encryption", "epsilon"),
        (
            {"runtime": {"name": "faulty", "fault": "away", "first": 2, "workers": 1}},
            "no usable answer",
            "epsilon",
        ),
    ],
)
def test_unusual_runs(changes, said, absent):
    html, figures = read(train(REPORTED, changes, plugins=[faults]).folder)
    assert said in html and absent not in figures


@pytest.mark.parametrize(("sites", "classes", "rounds"), [(1000, 5, 10), (7, 100, 3000)])
def test_a_large_run_stays_small_and_marks_suspensions(finished, sites, classes, rounds):
    folder, rng = RunFolder(shutil.copytree(finished.folder, Path("large"))), np.random.default_rng(0)
    histograms, labels = rng.integers(99, size=(classes, 2, 640)), [f"class {n}" for n in range(classes)]
    test = {"unit": "beat", **scores_of(rng.integers(99, size=(classes, classes)), [0.5] * classes, labels)}
    site = {"train_beats": 9, "class_counts": dict.fromkeys(labels, 9), "suspended_rounds": [], "test": test}
    names = ["NA", "-1", *map(str, range(sites - 2))]
    changes = {"classes": labels, "test": test, "validation": test, "sites": dict.fromkeys(names, site)}
    write_json(folder.metrics, finished.metrics | changes)
    save_arrays(folder.histograms, {"test": histograms}, {})
    rows = [
        Row(round=n, site=name, status="suspended" if name == "-1" else "trained", train_loss=rng.random())
        for n in range(1, rounds + 1)
        for name in [*names, "all"]
    ]
    History.of(folder.history, finished.config.task).write(0, rows, [])
    write_report(folder, folder.path / "report.html")
    html, figures = read(folder.path)
    assert (folder.path / "report.html").stat().st_size < 2e6
    assert ">suspended<" in figures["loss"] and re.search(f"<th>-1</th>.*suspended</td><td>{rounds}<", html)


def test_a_failure_to_draw_loses_nothing_and_resuming_mends_it(listener, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("ecgfed_plugins.commands.report.run.draw_rounds", lambda *_: 1 / 0)
        assert train(REPORTED, out="run", observer=listener).metrics["test"]["accuracy"]
    page = Path("run/report.html")
    assert "The run is saved" in listener.notes[-1] and "ZeroDivisionError" in listener.notes[-1]
    train(TINY, out="run", resume=True)
    assert not page.exists()
    train(REPORTED, out="run", resume=True)
    written = page.stat().st_ino
    train(REPORTED, out="run", resume=True)
    assert page.stat().st_ino == written
