"""The part of a report for a number to predict: how it is spread at each site, and the errors there."""

from ecgfed_core.contracts import EVERYONE
from ecgfed_plugins.commands.report import other
from ecgfed_plugins.commands.report.by_site import draw_by_site
from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.drawing import Charts
from ecgfed_plugins.commands.report.scoring import OF_MEAN


def charts(run: Contents) -> Charts:
    metrics, scoring = run.metrics, run.scoring
    yield from other.draw_counts(run, scoring.subject)
    # The figure of the baselines shows these errors too.
    if scoring.has_scores(metrics["test"]) and "baselines" not in metrics:
        tests = {name: site["test"] for name, site in metrics["sites"].items()} | {EVERYONE: metrics["test"]}
        rows = {
            name: {"federated": test and test["mae"], "predicting the mean": test and test[OF_MEAN]}
            for name, test in tests.items()
        }
        yield "errors", draw_by_site(rows, scoring.axis("mae"), from_zero=True)
