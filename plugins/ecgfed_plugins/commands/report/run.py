"""A run's report, from `config.toml`, `metrics.json`, the history and the pooled histograms."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from ecgfed_core import Catalog, RunFolder, epsilon_caveat, notes_of, read_toml, side_by_side
from ecgfed_plugins.commands.report.baselines import draw_baselines
from ecgfed_plugins.commands.report.classes import draw_holdings, draw_scores
from ecgfed_plugins.commands.report.drawing import Charts
from ecgfed_plugins.commands.report.history import History
from ecgfed_plugins.commands.report.page import write_page
from ecgfed_plugins.commands.report.redaction import Redactor
from ecgfed_plugins.commands.report.rounds import draw_rounds
from ecgfed_plugins.shared.scores.operating_point import achieved, describe_operating_point
from ecgfed_plugins.shared.scores.score_counts import read_histograms
from ecgfed_plugins.shared.scores.tables import by_site_and_class


def write_report(folder: RunFolder, path: Path, files: Path | None = None) -> None:
    metrics, redactor = folder.read_metrics(), Redactor()
    config, folds = redactor.config(read_toml(folder.config)), len(metrics.get("folds", ()))
    trained = [RunFolder(folder.folds / str(number)) for number in range(folds)] or [folder]
    history = History.read((part.history for part in trained), metrics["sites"])
    held = {name: _held(site, metrics["classes"]) for name, site in metrics["sites"].items()}
    histograms, asked = read_histograms(folder), read_toml(folder.config).get("operating_point")
    point = asked and achieved(metrics, **asked)

    def charts() -> Charts:
        if history:
            yield from draw_rounds(history, metrics["privacy"])
        yield "holdings", draw_holdings(held, metrics["classes"])
        yield from draw_scores(metrics["test"], metrics["classes"], histograms)
        if joined := side_by_side(metrics):
            yield from draw_baselines(joined)

    facts = {
        "simulated": metrics["simulated_data"],
        "config": config,
        "config_text": tomli_w.dumps(config),
        "datasets": config["dataset"] if isinstance(config["dataset"], list) else [config["dataset"]],
        "summaries": _summaries(),
        "metrics": metrics,
        "notes": [redactor.text(note) for note in notes_of(metrics)],
        "by_site": by_site_and_class(metrics),
        "point": point,
        "verdict": point and describe_operating_point(point),
        "folds": folds,
        "side_by_side": side_by_side(metrics),
        "history": history,
        "class_totals": [sum(counts) for counts in zip(*held.values(), strict=True)],
        # Intervals are drawn from the sites' own predictions, which no site releases.
        "intervals": None if metrics["privacy"] else metrics["test"].get("intervals"),
    }
    marks = ["Simulated data"] * metrics["simulated_data"]
    if "fold" in config["split"]:
        marks.append("One fold of {folds} (fold {fold})".format(**config["split"]))
    write_page(
        path, "run.html", charts(), files, facts, ". ".join(marks), {"epsilon": epsilon_caveat(metrics)}
    )


def _held(site: Mapping[str, Any], classes: list[str]) -> list[float]:
    """What a site trained on or, under cross-validation, all that it holds, since all is tested once."""
    if "class_counts" in site:
        return [site["class_counts"][name] for name in classes]
    return [site["test"]["per_class"][name]["support"] if site["test"] else 0 for name in classes]


def _summaries() -> dict[tuple[str, str], str]:
    """What each installed plugin says of itself."""
    catalog = Catalog()
    return {
        (point, plugin.name): inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
        for point in catalog.plugins
        for plugin in catalog.every(point)
    }
