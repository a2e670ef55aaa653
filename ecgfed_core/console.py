"""A run's progress and result in the terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

from ecgfed_core.contracts import EVERYONE
from ecgfed_core.observer import Observer

SCORES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "g_mean": "G-mean",
}
PER_CLASS = {
    "recall": "Recall",
    "precision": "Precision",
    "specificity": "Specificity",
    "f1": "F1",
    "auroc": "AUROC",
}
MOST_SITE_ROWS = 16
ONCE_BY_EACH = "A patient of two hospitals is covered once by each, so their epsilons add up."


def terminal(stderr: bool = False) -> Console:
    """A console that prints users' text as text, and never breaks a path across lines."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _Bars(Observer):
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._said: set[str] = set()
        self._round = 0
        self._sizes: Mapping[str, int] = {}
        self._done: dict[str, float] = {}

    def note(self, text: str) -> None:
        if text not in self._said:  # Each fold reads the same data.
            self._said.add(text)
            self._bars.console.print(text, style="yellow")

    def progress(self, task: str, done: float, total: float) -> None:
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(task, detail="")
        self._bars.update(self._tasks[task], completed=done, total=total)
        if task == "Folds" and done < total and not self._bars.console.is_terminal:
            self._bars.console.print(f"Fold {done + 1} of {total}")

    def round_started(
        self, number: int, rounds: int, sizes: Mapping[str, int], accuracy: float | None
    ) -> None:
        self._round, self._sizes, self._done = number, sizes, {}
        detail = f"round {number} of {rounds}" if number <= rounds else "testing"
        if accuracy is not None:
            detail += f", last balanced validation {accuracy:.3f}"
        self.progress("Training", number - 1, rounds)
        self._bars.update(self._tasks["Training"], detail=detail)
        if not self._bars.console.is_terminal:
            left = self._bars.tasks[self._tasks["Training"]].time_remaining
            self._bars.console.print(f"Training: {detail}" + (f", {left:.0f} s left" if left else ""))

    def site_progress(self, site: str, fraction: float) -> None:
        sizes, done = self._sizes, self._done
        if site in sizes:
            done[site] = sizes[site] * fraction
            completed = self._round - 1 + sum(done.values()) / sum(sizes.values())
            self._bars.update(self._tasks["Training"], completed=completed)


@contextmanager
def showing_progress() -> Iterator[Observer]:
    console = terminal(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        disable=not console.is_terminal,
        speed_estimate_period=300,
        refresh_per_second=4,
    ) as bars:
        yield _Bars(bars)


@contextmanager
def stopping(way_on: str) -> Iterator[None]:
    """Ends a command on Ctrl-C, saying how to go on."""
    try:
        yield
    except KeyboardInterrupt:
        terminal(stderr=True).print(f"Stopped. {way_on}")
        raise SystemExit(130) from None


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def describe_privacy(privacy: Mapping[str, Any]) -> str:
    void = "" if privacy["guaranteed"] else ", with no guarantee"
    return f"epsilon {privacy['epsilon']:.3f} per {privacy['unit']}, delta {privacy['delta']:g}{void}"


def epsilon_caveat(metrics: Mapping[str, Any]) -> str | None:
    """What goes with every epsilon of a run that has several sites, in the run's own words if it has any."""
    if not metrics["privacy"]:
        return None
    own = (note for note in metrics["notes"] if "once by each" in note)
    return next(own, ONCE_BY_EACH if len(metrics["sites"]) > 1 else None)


def notes_of(metrics: Mapping[str, Any]) -> list[str]:
    return [note for note in dict.fromkeys([*metrics["notes"], epsilon_caveat(metrics)]) if note]


def describe_operating_point(point: Mapping[str, Any]) -> str:
    label, asked = point["label"], f"specificity {point['asked_specificity']:g}"
    if point["met"] is None:
        return (
            f"The operating point for {label} ({asked}) is untested: no site with {label} has test controls."
        )
    names = list(point["sites"])
    where = ", ".join(names) if len(names) <= 3 else f"the {len(names)} sites that have it"
    recall = f" Recall there is {point['recall']:.3f} on {point['cases']:,} cases." if point["cases"] else ""
    under = sum(site["met"] is False for site in point["sites"].values())
    some = f" It was missed at {under} of those sites." if under and len(names) > 1 else ""
    # Enough digits that a near miss does not read as the figure asked.
    digits = next((n for n in range(3, 9) if round(point["specificity"], n) < point["asked_specificity"]), 3)
    return (
        f"The operating point for {label} was {'met' if point['met'] else 'MISSED'}: {asked} was asked, and "
        f"{point['specificity']:.{digits}f} reached on {point['controls']:,} test controls at {where}."
        f"{recall}{some}"
    )


def by_site_and_class(metrics: Mapping[str, Any]) -> list[tuple[str, str, Mapping[str, Any]]]:
    """Site, class and scores, for each class that a site's test set has or that was called there."""
    return [
        (name, label, row)
        for name, site in metrics["sites"].items()
        for label, row in (site["test"]["per_class"].items() if site["test"] else ())
        if row["support"] or row["precision"] is not None
    ]


def _print_classes(console: Console, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Each row has a text for each heading, and then a class's scores."""
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for heading in (*PER_CLASS.values(), "Support"):
        table.add_column(heading, justify="right", no_wrap=True)
    for *names, scores in rows:
        table.add_row(*names, *(figure(scores[key]) for key in PER_CLASS), f"{scores['support']:,}")
    console.print(table, soft_wrap=False)


def print_scores(console: Console, test: Mapping[str, Any]) -> None:
    _print_classes(console, ["Class"], test["per_class"].items())
    console.print(
        ". ".join(f"{label} {figure(test[key])}" for key, label in SCORES.items()) + ".", style="bold"
    )
    if intervals := test.get("intervals"):
        key = "balanced_accuracy" if intervals["balanced_accuracy"] else "accuracy"
        ranges = {SCORES[key].lower(): intervals[key]}
        if test["unit"] == "record":
            areas = {f"{name} AUROC": row["auroc"] for name, row in intervals["per_class"].items()}
            ranges |= areas if len(areas) > 2 else {"AUROC": areas.popitem()[1]}
        shown = ", ".join(f"{name} {ends[0]:.3f} to {ends[1]:.3f}" for name, ends in ranges.items() if ends)
        if shown:
            console.print(f"95% intervals over {intervals['patients']} patients: {shown}")
        if withheld := intervals.get("withheld"):
            console.print(withheld)
    if whole := test.get("end_to_end"):
        errors = f"{whole['missed']:,} missed and {whole['spurious']:,} false"
        console.print(f"End to end, with {errors} beats: accuracy {figure(whole['accuracy'])}")


def side_by_side(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each site and then for all, its test scores alone, federated and pooled, if there are any."""
    if not (baselines := metrics.get("baselines")):
        return {}
    alone, pooled = baselines["alone"], baselines["pooled"]
    rows = {
        name: {"alone": alone["sites"][name], "federated": site["test"], "pooled": pooled["sites"][name]}
        for name, site in metrics["sites"].items()
    }
    return rows | {EVERYONE: {"alone": alone["test"], "federated": metrics["test"], "pooled": pooled["test"]}}


def print_result(metrics: Mapping[str, Any], folder: Path) -> None:
    console, test = terminal(), metrics["test"]
    origin = "simulated " if metrics["simulated_data"] else ""
    folds = f", pooled over {len(metrics['folds'])} folds" if "folds" in metrics else ""
    if fold := metrics.get("fold"):
        folds = f", on one fold of {fold['of']} alone (fold {fold['number']})"
    sites = f"{len(metrics['sites'])} site(s){folds}"
    console.print(f"Test on {origin}{test['unit']}s, split by {metrics['split']}, {sites}")
    print_scores(console, test)
    if len(metrics["sites"]) > 1 and (by_site := by_site_and_class(metrics)):
        if len(by_site) <= MOST_SITE_ROWS:
            _print_classes(console, ["Site", "Class"], by_site)
        else:
            console.print("Scores by site and class are in the report and in metrics.json.")
    if point := metrics.get("operating_point"):
        console.print(describe_operating_point(point), style="bold" if point["met"] else "bold yellow")
        if each := [fold["operating_point"] for fold in metrics.get("folds", ())]:
            reached = ", ".join(figure(own["specificity"]) for own in each)
            missed = sum(own["met"] is False for own in each)
            console.print(f"Specificity by fold: {reached}; missed in {missed} of {len(each)}.")
    if rows := side_by_side(metrics):
        table = Table("Balanced accuracy", "Alone", "Federated", "Pooled", box=None, pad_edge=False)
        for name, row in rows.items():
            table.add_row(name, *(figure(scores and scores["balanced_accuracy"]) for scores in row.values()))
        console.print(table, soft_wrap=False)
    for name, site in metrics["sites"].items():
        if rounds := site["suspended_rounds"]:
            console.print(
                f"{name} was suspended in {len(rounds)} round(s); history.csv says why.", style="yellow"
            )
    if privacy := metrics["privacy"]:
        console.print(f"Privacy: {describe_privacy(privacy)}")
    for note in notes_of(metrics):
        console.print(note, style="yellow")
    console.print(f"Run folder ({metrics['seconds']:.0f} s): {folder}")
