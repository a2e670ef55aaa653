"""A run's report: what every task has, around the part for its kind of target."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from ecgfed_core import Catalog, RunFolder, epsilon_caveat, notes_of, side_by_side, write_file
from ecgfed_core.contracts import STANDARD_LEADS
from ecgfed_plugins.commands.report import classes, labels, number, other
from ecgfed_plugins.commands.report.by_site import draw_by_site
from ecgfed_plugins.commands.report.card import Card
from ecgfed_plugins.commands.report.caveats import by_topic
from ecgfed_plugins.commands.report.class_names import describe_weakest, meanings, weakest
from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.drawing import Charts
from ecgfed_plugins.commands.report.findings import findings, operating_points
from ecgfed_plugins.commands.report.flow import flow_section, read_flow
from ecgfed_plugins.commands.report.page import beyond_the_notice, write_page
from ecgfed_plugins.commands.report.redaction import Redactor
from ecgfed_plugins.commands.report.reliability import draw_reliability
from ecgfed_plugins.commands.report.rounds import draw_rounds
from ecgfed_plugins.commands.report.scoring import OF_MEAN
from ecgfed_plugins.shared.scores.operating_point import describe_operating_point

# Each kind's figures and facts, and the template that shows them.
_PARTS = {
    "class": (classes.charts, classes.facts, "classes.html"),
    "labels": (labels.charts, labels.facts, "labels.html"),
    "number": (number.charts, other.facts, "number.html"),
    "other": (other.charts, other.facts, "run.html"),
}
CARD = "model_card.md"
_OF_HELD_OUT = (
    "reliability",
    "validation",
    "skill",
    "confusion",
    "roc",
    "precision_recall",
    "errors",
    "baselines",
)


def write_report(folder: RunFolder, path: Path, files: Path | None = None) -> None:
    """The page at `path`, and the model card beside it."""
    run = Contents.read(folder)
    redactor = Redactor(run.metrics["classes"])
    metrics, scoring, config = run.metrics, run.scoring, redactor.config(run.config)
    own_charts, own_facts, template = _PARTS[scoring.targets]
    notes = by_topic(map(redactor.text, beyond_the_notice(notes_of(metrics))))
    meant, summaries = meanings(run.config, metrics), _summaries()
    found, flow = findings(run, notes["joining"]), flow_section(run, read_flow(folder))
    card = Card(run, config, notes, meant, summaries).text(flow, list(found.values()))
    write_file(path.with_name(CARD), card.encode())

    def charts() -> Charts:
        if run.history:
            rounds = draw_rounds(run.history, scoring, metrics["privacy"])
            # A noised validation curve would have one point.
            yield from (chart for chart in rounds if not (run.is_noised and chart[0] == "validation"))
        yield from own_charts(run)
        yield from draw_reliability(metrics["test"])
        yield from _draw_baselines(run)

    facts = {
        "simulated": metrics["simulated_data"],
        "config": config,
        "config_text": _as_toml(config),
        "datasets": _listed(config["dataset"]),
        "aggregators": _listed(config["aggregator"]),
        "twelve_leads": set(config["leads"]) == set(STANDARD_LEADS),
        "summaries": summaries,
        "metrics": metrics,
        "scoring": scoring,
        "notes": notes,
        "findings": found,
        "missed": [describe_operating_point(own) for own in operating_points(run) if own["met"] is False],
        "meanings": meant,
        "weakest": weakest(metrics),
        "on_the_weakest": describe_weakest(metrics, meant),
        "folds": run.folds,
        "averaged": round(config.get("average_last", 0) * config["rounds"]),
        "deployed": run.is_deployed,
        "noised": run.is_noised,
        "trained_on": run.trained_on,
        "side_by_side": side_by_side(metrics),
        "history": run.history,
        "intervals": run.intervals_of(metrics["test"]),
        "intervals_of": run.intervals_of,
        "about_intervals": run.about_intervals,
    }
    marks = ["Simulated data"] * metrics["simulated_data"]
    if "fold" in config["split"]:
        marks.append("One fold of {folds} (fold {fold})".format(**config["split"]))
    caveats = {"epsilon": epsilon_caveat(metrics)}
    if metrics["privacy"]:
        said = (
            "carry the noise of differential privacy" if run.is_noised else "are exact, and outside epsilon"
        )
        caveats |= dict.fromkeys(_OF_HELD_OUT, f"These held-out figures {said}.")
    write_page(path, template, charts(), files, facts | own_facts(run), ". ".join(marks), caveats)


def _draw_baselines(run: Contents) -> Charts:
    key, is_error = run.scoring.leading, run.scoring.targets == "number"
    rows = {
        site: {model: scores and scores[key] for model, scores in row.items()}
        | ({"predicting the mean": row["pooled"][OF_MEAN]} if is_error else {})
        for site, row in side_by_side(run.metrics).items()
    }
    if rows:
        yield "baselines", draw_by_site(rows, run.scoring.axis(key), from_zero=is_error)


def _listed(plugins: Any) -> list[Any]:
    return plugins if isinstance(plugins, list) else [plugins]


def _as_toml(config: Mapping[str, Any]) -> str:
    """With each list of plain values on one line."""

    def joined(items: re.Match[str]) -> str:
        return "[" + " ".join(line.strip() for line in items[1].split("\n")[:-1]).removesuffix(",") + "]"

    return re.sub(r"\[\n((?: +[^ {\n].*,\n)+)\]", joined, tomli_w.dumps(config))


def _summaries() -> dict[tuple[str, str], str]:
    """What each installed plugin says of itself."""
    catalog = Catalog()
    return {
        (point, plugin.name): inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
        for point in catalog.plugins
        for plugin in catalog.every(point)
    }
