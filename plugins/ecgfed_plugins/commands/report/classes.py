"""The part of a report for one class among several: who holds which, and what is taken for what."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.curves import draw_curves
from ecgfed_plugins.commands.report.drawing import Charts, panel
from ecgfed_plugins.commands.report.heatmap import as_text, draw_heatmap
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts
from ecgfed_plugins.shared.scores.tables import PER_CLASS, by_site_and_class


def facts(run: Contents) -> dict[str, Any]:
    return {
        "per_class": PER_CLASS,
        "by_site": by_site_and_class(run.metrics),
        "class_totals": _held(run).sum(0).clip(0).tolist(),
    }


def charts(run: Contents) -> Charts:
    classes, counts, sites = run.metrics["classes"], _held(run).clip(0), list(run.metrics["sites"])
    shares = counts / counts.sum(0).clip(1e-9)
    yield (
        "holdings",
        draw_heatmap(panel("Class"), shares, as_text(counts), sites, classes, "Share of the class"),
    )
    yield from draw_scores(run.metrics["test"], classes, run.histograms)


def draw_scores(test: Mapping[str, Any], classes: Sequence[str], histograms: Sequence[ScoreCounts]) -> Charts:
    counts = np.array(test["confusion"], float)
    if counts.any():
        axes, shares = panel("Predicted class", "True class"), counts / counts.sum(1, keepdims=True).clip(1)
        yield (
            "confusion",
            draw_heatmap(axes, shares, as_text(counts), classes, classes, "Share of the true class"),
        )
        yield from draw_curves(classes, histograms)


def _held(run: Contents) -> np.ndarray:
    """What each site trained on or, under cross-validation, all that it holds, since all is tested once."""

    def count(site: Mapping[str, Any], name: str) -> Any:
        if not run.folds:
            return site["class_counts"][name]
        return site["test"]["per_class"][name]["support"] if site["test"] else 0

    sites, classes = run.metrics["sites"].values(), run.metrics["classes"]
    return np.array([[count(site, name) for name in classes] for site in sites], float)
