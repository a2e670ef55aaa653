"""Each task's scores as the terminal shows them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from ecgfed_core import counted, figure
from ecgfed_core.contracts import UNKNOWN_GROUP
from ecgfed_plugins.shared.scores.errors import ERROR_SCORES
from ecgfed_plugins.shared.scores.intervals import Z
from ecgfed_plugins.shared.scores.labels import MACRO_SCORES
from ecgfed_plugins.shared.scores.operating_point import describe_operating_point, points_in
from ecgfed_plugins.shared.scores.reliability import RELIABILITY_SCORES
from ecgfed_plugins.shared.scores.tally import SCORES

PER_CLASS = {
    "recall": "Recall",
    "precision": "Precision",
    "specificity": "Specificity",
    "f1": "F1",
    "auroc": "AUROC",
}
PER_LABEL = {
    "auroc": "AUROC",
    "average_precision": "Avg. precision",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}
MOST_SITE_ROWS = 16


def describe_classes(metrics: Mapping[str, Any]) -> Iterator[RenderableType]:
    test = metrics["test"]
    yield _table(["Class"], PER_CLASS, by_class(test).items())
    yield _summary(test, SCORES)
    yield from _reliability(test)
    if intervals := test.get("intervals"):
        key = "balanced_accuracy" if intervals["balanced_accuracy"] else "accuracy"
        ranges = {SCORES[key].lower(): intervals[key]}
        if test["unit"] == "record":
            areas = {f"{name} AUROC": row["auroc"] for name, row in intervals["per_class"].items()}
            ranges |= areas if len(areas) > 2 else {"AUROC": areas.popitem()[1]}
        yield from _intervals(intervals, ranges)
    if whole := test.get("end_to_end"):
        errors = f"{whole['missed']:,} missed and {whole['spurious']:,} false"
        yield f"End to end, with {errors} beats: accuracy {figure(whole['accuracy'])}"
    if len(metrics.get("sites", ())) > 1 and (by_site := by_site_and_class(metrics)):
        if len(by_site) <= MOST_SITE_ROWS:
            yield _table(["Site", "Class"], PER_CLASS, by_site)
        else:
            yield "Scores by site and class are in the report and in metrics.json."
    yield from _by_group(test, SCORES, "balanced_accuracy", "accuracy")
    yield from _operating_points(metrics)


def describe_labels(metrics: Mapping[str, Any]) -> Iterator[RenderableType]:
    test = metrics["test"]
    yield _table(["Label"], PER_LABEL, by_class(test).items())
    yield _summary(test, MACRO_SCORES)
    yield from _reliability(test)
    if intervals := test.get("intervals"):
        yield from _intervals(intervals, {"macro AUROC": intervals["macro_auroc"]})
    yield from _by_site(metrics, {key: MACRO_SCORES[key] for key in ("macro_auroc", "macro_f1")})
    for name, site in metrics.get("sites", {}).items():
        # Under noise, a count of none proves nothing.
        rows = site["test"]["per_class"] if site["test"] and "noise" not in site["test"] else {}
        if 0 < len(unknown := [label for label, row in rows.items() if not row["known"]]) < len(rows):
            yield f"{name} did not record {', '.join(unknown)}; those scores leave its patients out."
    yield from _by_group(test, MACRO_SCORES, "macro_auroc", "macro_f1")
    yield from _operating_points(metrics)


def describe_errors(metrics: Mapping[str, Any]) -> Iterator[RenderableType]:
    test = metrics["test"]
    yield _summary(test, ERROR_SCORES)
    if intervals := test.get("intervals"):
        yield from _intervals(intervals, {"mean absolute error": intervals["mae"]})
    yield from _by_site(metrics, {"mae": "Mean absolute error", "mae_of_mean": "Predicting the mean"})
    yield from _by_group(test, ERROR_SCORES, "mae", "bias")


def by_site_and_class(metrics: Mapping[str, Any]) -> list[tuple[str, str, Mapping[str, Any]]]:
    """Site, class and scores, for each class that a site's test set has or that was called there."""
    return [
        (name, label, row)
        for name, site in metrics["sites"].items()
        for label, row in (by_class(site["test"]).items() if site["test"] else ())
        if (row["recall"] is not None if "noise" in row else row["support"] or row["precision"] is not None)
    ]


def by_class(test: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Each row with its own noise, if there is any."""
    rows = test.get("per_class", {})
    if "noise" not in test:
        return dict(rows)
    return {name: row | {"noise": test["noise"]["per_class"][name]} for name, row in rows.items()}


def _figure(scores: Mapping[str, Any], key: str) -> str:
    """With how far any noise moves it, 19 times in 20."""
    if not (noise := scores.get("noise", {}).get(key)):
        return figure(scores[key])
    digits = 2 if noise > 0.01 else 3
    return f"{scores[key]:.{digits}f}\N{PLUS-MINUS SIGN}{Z * noise:.{digits}f}"


def _reliability(test: Mapping[str, Any]) -> Iterator[str]:
    if test.get("brier") is not None:
        yield " ".join(f"{title} {figure(test[key])}." for key, title in RELIABILITY_SCORES.items())


def _operating_points(metrics: Mapping[str, Any]) -> Iterator[RenderableType]:
    for place, point in enumerate(points_in(metrics)):
        yield Text(describe_operating_point(point), "bold" if point["met"] else "bold yellow")
        if each := [points_in(fold)[place] for fold in metrics.get("folds", ())]:
            title, key = (
                ("Sensitivity", "recall")
                if point.get("asked_sensitivity")
                else ("Specificity", "specificity")
            )
            reached, missed = (figure(own[key]) for own in each), sum(own["met"] is False for own in each)
            yield f"{title} by fold: {', '.join(reached)}; missed in {missed} of {len(each)}."


def _by_group(test: Mapping[str, Any], titles: Mapping[str, str], *keys: str) -> Iterator[RenderableType]:
    if "groups" not in test:
        return
    table = Table(
        *(Column(heading, overflow="fold") for heading in ("Field", "Group")), box=None, pad_edge=False
    )
    for heading in ("Patients", *(titles[key] for key in keys)):
        table.add_column(heading, justify="right")
    for field, groups in test["groups"].items():
        for name, scores in groups.items():
            cells = (figure(scores[key]) + _between(scores["intervals"][key]) for key in keys)
            table.add_row(Text(field), Text(name), f"{scores['patients']:,}", *cells)
    if table.row_count:
        yield table
    yield from group_remarks(test)


def _between(ends: Sequence[float] | None) -> str:
    return f" ({ends[0]:.2f} to {ends[1]:.2f})" if ends else ""


def group_remarks(test: Mapping[str, Any]) -> Iterator[str]:
    """What the scores by group lack."""
    left_out = test["groups_left_out"]
    if withheld := left_out["patients_withheld"]:
        yield f"The scores by group lack {counted(withheld, 'patient')}, whom sites withheld as too few."
    for field, count in left_out["smallest_groups"].items():
        yield f"The scores by {field} lack its {counted(count, 'smallest group')}, since it has so many."
    for field in (field for field, groups in test["groups"].items() if [*groups] == [UNKNOWN_GROUP]):
        yield f"No record has a usable {field}. Check that score_by names a column or a header's field."


def _by_site(metrics: Mapping[str, Any], titles: Mapping[str, str]) -> Iterator[Table]:
    rows = [(name, site["test"]) for name, site in metrics.get("sites", {}).items() if site["test"]]
    if 1 < len(rows) <= MOST_SITE_ROWS:
        yield _table(["Site"], titles, rows, support=False)


def _table(
    headings: Sequence[str], titles: Mapping[str, str], rows: Iterable[Sequence[Any]], support: bool = True
) -> Table:
    """Each row has a text for each heading, and then its scores."""
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for heading in (*titles.values(), *["Support"] * support):
        table.add_column(heading, justify="right", no_wrap=True)
    for *names, scores in rows:
        # A label that no record has recorded has no count of cases, not one of 0.
        cases = ["n/a" if scores.get("known") == 0 else f"{scores['support']:,}"] if support else []
        table.add_row(*names, *(_figure(scores, key) for key in titles), *cases)
    return table


def _summary(test: Mapping[str, Any], titles: Mapping[str, str]) -> Text:
    return Text(". ".join(f"{title} {_figure(test, key)}" for key, title in titles.items()) + ".", "bold")


def _intervals(intervals: Mapping[str, Any], ranges: Mapping[str, Sequence[float] | None]) -> Iterator[str]:
    if shown := ", ".join(f"{name} {ends[0]:.3f} to {ends[1]:.3f}" for name, ends in ranges.items() if ends):
        yield f"95% intervals over {intervals['patients']} patients: {shown}"
    if withheld := intervals.get("withheld"):
        yield withheld
