"""The part of a report for a task of any other kind: whatever it counts, and any curves that it gives."""

from typing import Any

import numpy as np

from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.curves import draw_curves
from ecgfed_plugins.commands.report.drawing import Charts, panel
from ecgfed_plugins.commands.report.heatmap import as_text, draw_heatmap


def facts(run: Contents) -> dict[str, Any]:
    totals = {key: max(0, sum(own[key] for own in run.counts.values())) for key in run.count_names}
    return {"totals": totals, "counts": run.counts}


def charts(run: Contents) -> Charts:
    yield from draw_counts(run, "")
    yield from draw_curves(run.metrics["classes"], run.histograms)


def draw_counts(run: Contents, title: str) -> Charts:
    if len(names := run.count_names) > 1:
        counts = np.array([[own[key] for key in names] for own in run.counts.values()]).clip(0)
        shares, sites = counts / counts.sum(1, keepdims=True).clip(1e-9), list(run.counts)
        yield "holdings", draw_heatmap(panel(title), shares, as_text(counts), sites, names, "Share")
