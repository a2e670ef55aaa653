"""Reports, baselines and comparisons of the tasks other than single-label beats."""

import csv
import re
import shutil
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from sklearn.metrics import mean_absolute_error, roc_auc_score

from ecgfed_core import PREDICTIONS, RunFolder, write_json
from ecgfed_core.contracts import Predictions
from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.labels import facts
from ecgfed_plugins.commands.report.reliability import draw_reliability
from ecgfed_plugins.commands.report.run import write_report
from ecgfed_plugins.commands.run import baselines
from tests.browser import browsing
from tests.card import read_card
from tests.support import TINY, train

COMMON = TINY | {
    "rounds": 1,
    "report": True,
    "baselines": True,
    "dataset": {"name": "simulated", "patients": 60},
    "partitioner": "by_site",
    "split": {"test": 0.4, "validation": 0.2},
    "model": {"name": "strip_cnn", "width": 8},
}
RUNS = {
    "labels": {
        "task": "multilabel",
        "score_by": ["sex"],
        "operating_point": {"sensitivity": 0.8},
        "aggregator": ["fedprox", "median"],
    },
    "number": {"task": "regression"},
    "outside": {
        "task": "height",
        "model": "linear",
        "plugin_files": [str(Path(__file__).parents[1] / "outside_task.py")],
        "split": {"folds": 2},
    },
}
SITES = ["east", "north", "south"]


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    """A run, and the test predictions of each of its models by site."""

    @cache
    def make(name):
        seen, train_one = (
            {kind: {site: [] for site in SITES} for kind in ("alone", "pooled")},
            baselines._train,
        )

        def watched(baseline):
            tested = train_one(baseline)
            for site, predictions in tested.items():
                seen[baseline.kind][site].append(predictions)
            return tested

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(baselines, "_train", watched)
            result = train(COMMON | RUNS[name], out=tmp_path_factory.mktemp(name))
        seen["federated"] = {
            site: [*map(Predictions.load, sorted(result.folder.rglob(f"sites/{site}/{PREDICTIONS}")))]
            for site in SITES
        }
        return result, {
            kind: {site: Predictions.joined(parts) for site, parts in own.items()}
            | {"all": Predictions.joined([part for parts in own.values() for part in parts])}
            for kind, own in seen.items()
        }

    return make


def macro_auroc(tested):
    known = [
        (truth[mask], scores[mask])
        for truth, scores, mask in zip(
            tested.targets.T, tested.outputs.T, ~np.isnan(tested.targets.T), strict=True
        )
    ]
    return np.mean([roc_auc_score(*pair) for pair in known if len(set(pair[0])) == 2])


def error_in_years(tested):
    return mean_absolute_error(60 + 20 * tested.targets, 60 + 20 * tested.outputs)


def squared_error(tested):
    return np.square(tested.outputs - tested.targets).sum(1).mean()


LEADING = {
    "labels": ("macro_auroc", macro_auroc),
    "number": ("mae", error_in_years),
    "outside": ("error", squared_error),
}


def rows_of(html):
    """Each table row's cells, without their intervals."""
    rows = re.findall(r"<tr.*?</tr>", re.sub("<small>.*?</small>", "", html), re.DOTALL)
    return [
        [re.sub("<.*?>", "", cell) for cell in re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row)] for row in rows
    ]


@pytest.mark.parametrize("name", RUNS)
def test_each_model_has_the_leading_score_at_each_site_and_the_page_shows_it(run_of, name):
    (result, tested), (key, score) = run_of(name), LEADING[name]
    metrics, rows = result.metrics, rows_of((result.folder / "report.html").read_text())
    tables = {kind: own["sites"] | {"all": own["test"]} for kind, own in metrics["baselines"].items()}
    tables["federated"] = {site: metrics["sites"][site]["test"] for site in SITES} | {"all": metrics["test"]}
    kinds = ("alone", "federated", "pooled")
    for site in (*SITES, "all"):
        stored = [tables[kind][site][key] for kind in kinds]
        assert stored == pytest.approx([score(tested[kind][site]) for kind in kinds], abs=0.001)
        assert len({tuple(sorted(tested[kind][site].records)) for kind in kinds}) == 1
        assert [site, *(f"{value:.3f}" for value in stored)] in [row[:4] for row in rows]
    assert len(set(stored)) == 3


def shown_in_both(folder):
    """The rows that the page and the card have in common, without their intervals."""
    on_card = [[cell.partition(" (")[0] for cell in row] for row in read_card(folder).rows]
    return [row for row in rows_of((folder / "report.html").read_text()) if row in on_card]


@pytest.mark.parametrize("name", RUNS)
def test_page_and_card_tell_each_site_whether_joining_paid(run_of, name):
    (result, tested), (key, score) = run_of(name), LEADING[name]
    card, rows = (
        read_card(result.folder),
        {row[0]: row for row in shown_in_both(result.folder) if row[1] in ("Yes", "No", "Unclear")},
    )
    for site in SITES:
        gain = score(tested["federated"][site]) - score(tested["alone"][site])
        assert float(rows[site][2]) == pytest.approx(gain, abs=0.002)
        assert result.metrics["joining"][site]["answer"] in card.text
    assert f"{result.metrics['test'][key]:.3f}" in card.text and "Intended use" in card.text


def test_page_and_card_show_groups_calibration_and_operating_points(run_of):
    result, _ = run_of("labels")
    test, rows = result.metrics["test"], shown_in_both(result.folder)
    assert ["Mean", f"{test['brier']:.3f}", f"{test['calibration_error']:.3f}"] in rows
    for name in ("female", "male"):
        own = test["groups"]["sex"][name]
        assert [name, str(own["patients"]), f"{own['macro_auroc']:.3f}"] in [row[:3] for row in rows]
    point = next(own for own in result.metrics["operating_points"] if own["ppv"] and own["npv"])
    (row,) = (row for row in rows if row[0] == f"{point['label']} at sensitivity 0.8")
    assert row[2:6] == [f"{point[key]:.3f}" for key in ("recall", "specificity", "ppv", "npv")]
    drawn = dict(draw_reliability(test))["reliability"].axes[0].lines[1].get_xydata().tolist()
    assert drawn == [[own["predicted"], own["observed"]] for own in test["reliability"]["AF"]["curve"]]


def test_page_and_card_show_the_external_test_and_an_adapted_model(run_of):
    result, _ = run_of("number")
    folder, metrics = RunFolder(shutil.copytree(result.folder, Path("run"))), deepcopy(result.metrics)
    east, table = metrics["sites"]["east"], metrics["test"]
    east |= {"model": "adapted", "test": table | {"mae": 7.0}, "shared_test": table | {"mae": 8.0}}
    external = {
        "east": {"test": table | {"mae": 11.0}, "pooled": table | {"mae": 10.0}},
        "north": {"test": None},
    }
    write_json(folder.metrics, metrics | {"external": external})
    write_report(folder, folder.path / "report.html")
    rows, before, after = shown_in_both(folder.path), read_card(result.folder), read_card(folder.path)
    assert ["east", "11.000", "10.000", "7.000"] in rows and ["east", "8.000", "7.000"] in rows
    assert "east uses its own adapted model" in after.text
    assert "No hospital outside" in before.text and "No hospital outside" not in after.text


def test_an_unrecorded_label_is_never_a_zero(run_of):
    result, _ = run_of("labels")
    html = (result.folder / "report.html").read_text()
    absent = [row for row in rows_of(html) if "not recorded" in row]
    # Only the third hospital lacks one: among its holdings, its scores and its baselines.
    assert [(row[0], row.index("not recorded")) for row in absent] == [("LAD", 3), ("LAD", 1), ("LAD", 1)]
    assert "fedprox + median" in html
    with browsing(result.folder / "report.html", width=375) as (page, _):
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_under_privacy_the_shares_of_labels_are_those_of_the_test_records(run_of):
    result, tested = run_of("labels")
    folder, metrics = RunFolder(shutil.copytree(result.folder, Path("run"))), deepcopy(result.metrics)
    metrics["sites"]["south"]["class_counts"] = dict.fromkeys(metrics["sites"]["south"]["class_counts"], 4.0)
    metrics["sites"]["east"]["test"] = None
    write_json(folder.metrics, metrics | {"privacy": {"unit": "patient"}})
    held, targets = facts(Contents.read(folder))["held"], tested["federated"]["south"].targets
    assert held["south"].pop("LAD").percent == "not recorded" and held["east"]["LAD"].percent == "n/a"
    assert [own.cases / own.known for own in held["south"].values()] == pytest.approx(targets.mean(0)[:-1])


def test_an_error_stands_beside_that_of_predicting_the_mean(run_of):
    result, tested = run_of("number")
    ages, html = 60 + 20 * tested["federated"]["all"].targets, (result.folder / "report.html").read_text()
    shown = re.search(r"Error of predicting the mean</dt><dd><b>(.*?)<", html)[1]
    assert float(shown) == pytest.approx(np.abs(ages - ages.mean()).mean(), abs=0.1)
    assert f"<b>{error_in_years(tested['pooled']['all']):.3f}</b> with all data pooled" in html


def test_each_task_is_compared_in_a_table_of_its_own(run_of, cli):
    code, output = cli("compare", *(run_of(name)[0].folder for name in RUNS), "--out", "out")
    assert code == 0 and "Task regression (age): lower is better" in output
    with Path("out/compare.csv").open() as file:
        rows = {row["task"].split()[0]: row for row in csv.DictReader(file)}
    page = Path("out/compare.html").read_text()
    for name, (key, score) in LEADING.items():
        result, tested = run_of(name)
        own = rows.pop(result.config.task.name)
        for column, kind in [(key, "federated"), ("alone", "alone"), ("pooled", "pooled")]:
            assert float(own[column]) == pytest.approx(score(tested[kind]["all"]), abs=0.001)
        assert f"<td>{result.metrics['test'][key]:.3f}</td>" in page
        assert not any(row[key] for row in rows.values())
    assert page.count("<table>") == 3


def test_a_sweep_pools_the_seeds_of_an_outside_task(cli):
    grid = COMMON | RUNS["outside"] | {"split": {}, "report": False, "baselines": False}
    Path("grid.toml").write_text(tomli_w.dumps(grid | {"sweep": {"seed": [0, 1]}}))
    code, output = cli("sweep", "grid.toml", "--out", "all")
    errors = [
        squared_error(Predictions.joined([*map(Predictions.load, run.glob(f"sites/*/{PREDICTIONS}"))]))
        for run in Path("all").glob("seed*")
    ]
    assert code == 0 and f"{np.mean(errors):.3f}±{np.std(errors, ddof=1):.3f}" in output
