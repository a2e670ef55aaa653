"""Finished runs side by side. Runs that differ only in their seed form one row, and each task has a table."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import floor, inf, log10
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ecgfed_core import (
    Catalog,
    EcgfedError,
    RunFile,
    RunFolder,
    epsilon_caveat,
    essentials,
    notes_of,
    read_toml,
)
from ecgfed_plugins.commands.compare.data import data_of, in_words, name_data
from ecgfed_plugins.commands.compare.figures import figures_of
from ecgfed_plugins.commands.report.redaction import Redactor
from ecgfed_plugins.commands.report.scoring import Scoring

COSTS = ("seconds", "upload_megabytes", "upload_bytes_per_weight")
BASELINES = ("alone", "pooled")
NOISE = "privacy.noise"
_AMOUNTS = ("seconds", "upload_megabytes")


@dataclass(frozen=True)
class Group:
    """Runs with the same settings. `variant` holds those that set it apart, other than its privacy budget.

    `shareable` is the variant without paths and record names, which `settings` and `notes` lack too.
    Both end with the `marks`, such as "(simulated)".
    """

    variant: str
    shareable: str
    marks: list[str]
    settings: Mapping[str, Any]
    notes: list[str]
    seeds: list[int]
    runs: list[Mapping[str, Any]]

    @property
    def simulated(self) -> bool:
        return any(run["simulated_data"] for run in self.runs)

    @property
    def split_by_beat(self) -> bool:
        return any(run["split"] == "beat" for run in self.runs)

    @property
    def privacy(self) -> Mapping[str, Any] | None:
        """That of the run which spent most."""
        return max(
            (run["privacy"] for run in self.runs if run["privacy"]), key=lambda p: p["epsilon"], default=None
        )

    @property
    def unit(self) -> str | None:
        privacy = self.privacy
        return (
            f"per {privacy['unit']}{'' if privacy['guaranteed'] else ' (no guarantee)'}" if privacy else None
        )

    @property
    def noise(self) -> str | None:
        """Whether it is "local" or "shared", where the privacy setting says."""
        kind = self.settings.get(NOISE)
        return kind if self.privacy and isinstance(kind, str) else None

    @property
    def held_out(self) -> str | None:
        """Whether a private run's test figures are "exact" or "noised". Older folders' are exact."""
        return self.privacy.get("held_out", "exact") if self.privacy else None

    @property
    def protection(self) -> str:
        return f"epsilon {self.privacy['epsilon']:.3g} {self.unit}" if self.privacy else "no DP"

    @property
    def caveat(self) -> str | None:
        return next(filter(None, map(epsilon_caveat, self.runs)), None)

    def spread(self, figure: str) -> tuple[float | None, float | None]:
        """The mean over the runs, and the sample standard deviation if there are several."""
        # A baseline of only some seeds would be of other test sets than the score beside it.
        if figure in BASELINES and not all("baselines" in run for run in self.runs):
            return None, None
        values = [value for own in self._figures if (value := own.get(figure)) is not None]
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None

    def shown(self, figure: str) -> str:
        """Scores get three decimals, and amounts three significant digits or all their whole ones."""
        mean, deviation = self.spread(figure)
        places = max(0, 2 - floor(log10(mean))) if mean and figure in _AMOUNTS else 3
        return "±".join(f"{part:.{places}f}" for part in (mean, deviation) if part is not None) or "n/a"

    @cached_property
    def _figures(self) -> list[dict[str, float | None]]:
        return [figures_of(run) for run in self.runs]


@dataclass(frozen=True)
class Section:
    """The runs whose scores are alike, and of like data. `data` names that, where it differs."""

    scoring: Scoring
    groups: list[Group]
    data: str = ""

    @property
    def name(self) -> str:
        return f"{self.scoring.name} on {self.data}" if self.data else self.scoring.name

    @property
    def baselines(self) -> list[str]:
        """The figures that hold the baselines' leading score, if any row has them."""
        return [kind for kind in BASELINES if any(group.spread(kind)[0] is not None for group in self.groups)]

    @property
    def ranked(self) -> list[Group]:
        """The best first, and last any without a score."""

        def rank(group: Group) -> float:
            mean = group.spread(self.scoring.leading)[0]
            return inf if mean is None else mean if self.scoring.lower_is_better else -mean

        return sorted(self.groups, key=rank)


def footnotes(notes: Sequence[Sequence[str]]) -> tuple[list[str], list[str]]:
    """From each row's notes: every note once, numbered unless all rows have it, and each row's numbers."""
    distinct = list(dict.fromkeys(note for own in notes for note in own))
    partial = [note for note in distinct if not all(note in own for own in notes)]
    numbers = {note: f"[{number}]" for number, note in enumerate(partial, 1)}
    lines = [note for note in distinct if note not in numbers] + [
        f"{n} {note}" for note, n in numbers.items()
    ]
    return lines, ["".join(n for note, n in numbers.items() if note in own) for own in notes]


def find_runs(paths: Iterable[Path]) -> list[RunFolder]:
    """Each path is a run folder, or has run folders at any depth below it."""
    found: dict[Path, RunFolder] = {}
    for path in paths:
        folders = list(_runs_under(path))
        if not folders:
            raise EcgfedError(f"{path} holds no run. Give run folders, or the folder of a sweep.")
        found |= {folder.path.resolve(): folder for folder in folders}
    return list(found.values())


def _runs_under(path: Path) -> Iterator[RunFolder]:
    """It does not look inside a run, whose folds are no further runs."""
    if RunFolder(path).holds_a_run():
        yield RunFolder(path)
    elif path.is_dir():
        yield from (
            run for entry in sorted(path.iterdir()) if not entry.is_symlink() for run in _runs_under(entry)
        )


def settings_of(folder: RunFolder, catalog: Catalog) -> dict[str, Any]:
    """Its `config.toml`. One from before there were tasks is spelt as the same run would be today."""
    table = read_toml(folder.config)
    if "task" in table:
        return table
    with suppress(EcgfedError):  # Its plugins need not be installed.
        stamps = dict.fromkeys(("format", "run_id", "versions"))
        return table | RunFile.of(table, str(folder.config), catalog).replacing(**stamps).assemble().table()
    return table


def compare_runs(folders: Iterable[RunFolder]) -> list[Section]:
    catalog, redactor = Catalog(), Redactor()
    runs = [(settings_of(folder, catalog), folder.read_metrics()) for folder in folders]
    # Where all are simulated, the page and its figures say so once.
    mixed = len({metrics["simulated_data"] for _, metrics in runs}) > 1
    scorings, alike = [Scoring.of(metrics) for _, metrics in runs], list[Scoring]()
    for scoring in sorted(scorings, key=lambda scoring: scoring.name):
        alike += [] if scoring in alike else [scoring]
    sections = []
    for scoring in alike:
        of_task = [run for run, own in zip(runs, scorings, strict=True) if own == scoring]
        by_data: dict[str, list[Group]] = defaultdict(list)
        for group in _grouped(of_task, redactor, mixed):
            by_data[json.dumps(data_of(group.settings, group.runs[0]), sort_keys=True)].append(group)
        names = name_data([json.loads(key) for key in by_data])
        sections += [Section(scoring, *pair) for pair in zip(by_data.values(), names, strict=True)]
    return sections


def _grouped(
    finished: Iterable[tuple[dict[str, Any], Mapping[str, Any]]], redactor: Redactor, mixed: bool
) -> list[Group]:
    members: dict[str, list[tuple[int, Mapping[str, Any]]]] = defaultdict(list)
    for config, metrics in finished:
        seed = config.pop("seed")
        both = [essentials(_unlisted(table)) for table in (config, redactor.config(config))]
        runs = members[json.dumps(both, sort_keys=True)]
        # The same seed with the same result is a copy, and would narrow the spread.
        if (seed, metrics["test"]) not in ((other, run["test"]) for other, run in runs):
            runs.append((seed, metrics))
    exact, redacted = ([json.loads(key)[side] for key in members] for side in (0, 1))

    groups = []
    for table, settings, runs in zip(exact, redacted, members.values(), strict=True):
        marks = ["(simulated)"] * (mixed and runs[0][1]["simulated_data"])
        marks += ["(one fold)"] * ("split.fold" in table)
        groups.append(
            Group(
                variant=_variant(differences(table, exact), marks),
                shareable=_variant(differences(settings, redacted), marks),
                marks=marks,
                settings=settings,
                notes=[redactor.text(note) for _, metrics in runs for note in notes_of(metrics)],
                seeds=sorted(seed for seed, _ in runs),
                runs=[metrics for _, metrics in runs],
            )
        )
    return sorted(groups, key=lambda group: (group.variant, -(group.privacy or {"epsilon": 1e99})["epsilon"]))


def _unlisted(config: Mapping[str, Any]) -> dict[str, Any]:
    """With each list of datasets or aggregators as one plugin, `a+b`, whose options are under their names."""
    table = dict(config)
    for point in (point for point in ("dataset", "aggregator") if isinstance(config[point], list)):
        names = [part["name"] for part in config[point]]
        table[point] = {"name": "+".join(names)} | {
            name if names.count(name) == 1 else f"{name}-{number}": {
                key: value for key, value in part.items() if key != "name"
            }
            for number, (name, part) in enumerate(zip(names, config[point], strict=True), 1)
        }
    return table


def differences(own: Mapping[str, Any], tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The settings in which runs differ. An option is named only where runs with that plugin differ in it."""
    differing = {}
    for key, value in sorted(own.items(), key=lambda setting: setting[0].removesuffix(".name")):
        owner, _, option = key.rpartition(".")
        if key == "task.calibrate":  # Privacy turns it off, which is no second difference.
            owner = "privacy"
        rivals = [
            table for table in tables if option == "name" or _plugin(table, owner) == _plugin(own, owner)
        ]
        shown_as_protection = key in ("privacy.name", "privacy.epsilon", "privacy.unit")
        if not shown_as_protection and any(table.get(key) != value for table in rivals):
            differing[key] = value
    return differing


def _variant(settings: Mapping[str, Any], marks: Sequence[str]) -> str:
    texts = (in_words(value) if isinstance(value, list | dict) else value for value in settings.values())
    words = (f"{key.removesuffix('.name')}={text}" for key, text in zip(settings, texts, strict=True))
    return " ".join([*words, *marks])


def _plugin(table: Mapping[str, Any], owner: str) -> object:
    """Which plugin, if any, holds the options under `owner`."""
    point, _, layer = owner.partition(".")
    return layer in table[point] if point == "transport" else table.get(f"{point}.name")
