import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from ecgfed_core import load_config, read_toml
from ecgfed_core.storage import write_json
from ecgfed_core.store.folder import RunFolder
from ecgfed_plugins.commands.compare.comparison import compare_runs, find_runs
from ecgfed_plugins.commands.compare.data import data_of
from ecgfed_plugins.commands.compare.wording import row_labels
from tests.browser import browsing
from tests.support import TINY, train


def test_seeds_are_pooled_and_rows_are_named_by_what_differs(cli):
    short = TINY | {"rounds": 1}
    plain = [train(short, {"seed": seed}, out=f"all/plain-{seed}").metrics for seed in range(3)]
    train(short, {"privacy": {"name": "opacus", "epsilon": 4, "clip": 2}}, out="all/private")
    train(short, {"transport": "tenseal"}, out="all/deeper/encrypted")
    shutil.copytree("all/plain-0", "all/unfinished", ignore=shutil.ignore_patterns("metrics.json"))
    code, output = cli("compare", "all", "all/plain-0", "--out", "result")
    assert (
        code == 0 and "unfinished" in output and "Epsilon 4 per patient" in output and "simulated" in output
    )
    with Path("result/compare.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["settings"], row["epsilon_unit"], row["seeds"]) for row in rows] == [
        ("transport=plain", "", "0 1 2"),
        ("transport=plain", "patient", "0"),
        ("transport=tenseal", "", "0"),
    ]
    accuracies = [metrics["test"]["accuracy"] for metrics in plain]
    assert float(rows[0]["accuracy"]) == pytest.approx(np.mean(accuracies), abs=1e-5)
    assert float(rows[0]["accuracy_sd"]) == pytest.approx(np.std(accuracies, ddof=1), abs=1e-5)
    assert rows[1]["accuracy_sd"] == "" and float(rows[2]["upload_megabytes"]) > float(
        rows[0]["upload_megabytes"]
    )
    assert imread("result/compare.png").std() > 0.05


def test_the_page_shows_the_trade_off_and_no_path(cli, finished):
    start = {"init_from": str(finished.folder), "rounds": 1}
    train(TINY, {"rounds": 1}, out="all/plain")
    config = Path("all/plain/config.toml")
    config.write_text(config.read_text().replace('name = "compact"', 'name = "<img src=x>"'))
    for epsilon in (2, 8):
        privacy = {"name": "opacus", "epsilon": epsilon, "repeatable_noise": True}
        train(TINY, start | {"privacy": privacy}, out=f"all/{epsilon}")
    assert cli("compare", "all", "--figures", "figures")[0] == 0
    curve = Path("figures/privacy_balanced_accuracy.svg").read_text()
    assert "Epsilon per patient" in curve and "no guarantee" in curve and "Simulated data" in curve
    with browsing("all/compare.html", width=375) as (page, requests):
        text = page.inner_text("body")
        assert "<img src=x>" in text and "init from [redacted 1]" in text and "No privacy guarantee" in text
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert requests == [] and finished.folder.name not in text + curve


def copy_of(finished, name, seed=0, rounds=3, **metrics):
    folder = RunFolder(shutil.copytree(finished.folder, Path("all", name)))
    folder.write_config(finished.config.model_copy(update={"seed": seed, "rounds": rounds}), name)
    write_json(folder.metrics, finished.metrics | metrics)


def test_only_simulated_runs_are_marked_and_short_times_keep_their_digits(cli, finished):
    copy_of(finished, "simulated", rounds=4)
    for seed, seconds in enumerate([0.21, 0.25]):
        copy_of(finished, f"real-{seed}", seed, simulated_data=False, notes=[], seconds_in_rounds=seconds)
    output = cli("compare", "all", "--figures", "figures")[1]
    page = Path("all/compare.html").read_text()
    charts = [path.read_text() for path in sorted(Path("figures").glob("*seconds.svg"))]
    assert [text.count("(simulated)") for text in (output, page, *charts)] == [1, 1, 0, 1]
    assert "Simulated data" not in page + charts[0] and "0.230±0.028" in output and "0.230±0.028" in page
    assert output.count(finished.metrics["notes"][0]) == 1


def test_rows_are_named_by_what_differs_and_unlike_data_is_set_apart(finished):
    for rounds in (3, 4):
        copy_of(finished, f"patient-{rounds}", rounds=rounds)
    copy_of(finished, "beat", rounds=5, split="beat")
    runs = find_runs([Path("all")])
    for folder, changes in zip(runs, [{}, {}, {"dataset.noise": 2.0}], strict=True):
        rounds = read_toml(folder.config)["rounds"]
        folder.write_config(load_config(TINY, overrides={"rounds": rounds} | changes), "id")
    assert {section.data: row_labels(section.groups) for section in compare_runs(runs)} == {
        "simulated, split by patient": ["Dataset noise 1, rounds 3", "Dataset noise 2, rounds 4"],
        "simulated, split by beat": ["compact, no DP"],
    }


def test_a_public_dataset_is_the_same_wherever_it_lies_and_ones_own_folder_is_not(finished):
    def data(**options):
        return data_of({f"dataset.{key}": value for key, value in options.items()}, finished.metrics)

    assert data(name="mitdb", mirror="a", path="here") == data(name="mitdb", mirror="b")
    assert data(name="folder", path="here") != data(name="folder", path="there")


def test_every_epsilon_comes_with_its_unit_and_once_with_what_several_sites_mean(cli):
    run = train(TINY, {"rounds": 1, "privacy": {"name": "opacus", "epsilon": 4}}, out="all/run").folder
    printed = [cli("run", run, "--resume"), cli("audit", run), cli("compare", "all", "--figures", "figures")]
    cli("report", run, "--figures", "figures")
    files = [run / "report.html", run / "audit.json", Path("all/compare.html"), Path("all/compare.csv")]
    files += [Path(f"figures/{name}.svg") for name in ("epsilon", "privacy_accuracy", "seconds")]
    for text in [output for _, output in printed] + [path.read_text() for path in files]:
        # A figure sets each line apart.
        words = " ".join(re.sub("<[^>]*>", " ", text).split())
        assert words.count("once by each") == 1 and re.search('per patient|,patient,|"patient"', words)


def test_a_folder_without_runs_is_named(cli):
    code, output = cli("compare", "nowhere")
    assert code == 1 and "nowhere holds no run" in output


def test_folds_and_copies_are_not_further_runs(cli):
    shutil.copytree(train(TINY, {"rounds": 1, "split.folds": 2}, out="all/a").folder, "all/b")
    cli("compare", "all")
    with Path("all/compare.csv").open() as file:
        assert [row["seeds"] for row in csv.DictReader(file)] == ["0"]


def test_lists_of_aggregators_are_named_by_their_members(finished):
    choices = ["fedavg", *([{"name": "fedprox", "mu": mu}, "median"] for mu in (0.1, 0.2))]
    folders = [RunFolder(shutil.copytree(finished.folder, Path(name))) for name in "abc"]
    for folder, aggregator in zip(folders, choices, strict=True):
        folder.write_config(load_config(TINY | {"aggregator": aggregator}), "id")
    assert [group.shareable for group in compare_runs(folders)[0].groups] == [
        "aggregator=fedavg",
        "aggregator=fedprox+median aggregator.fedprox.mu=0.1",
        "aggregator=fedprox+median aggregator.fedprox.mu=0.2",
    ]
