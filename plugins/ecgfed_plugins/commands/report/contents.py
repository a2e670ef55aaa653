"""What a report reads from a run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from ecgfed_core import RunFolder, counted, read_toml
from ecgfed_plugins.commands.report.history import History
from ecgfed_plugins.commands.report.scoring import Scoring
from ecgfed_plugins.shared.scores.intervals import noise_intervals
from ecgfed_plugins.shared.scores.score_counts import ScoreCounts, read_histograms


@dataclass(frozen=True)
class Contents:
    """`counts` are those that each site released of its training data; with folds, their mean."""

    config: Mapping[str, Any]
    metrics: Mapping[str, Any]
    scoring: Scoring
    history: History | None
    histograms: Sequence[ScoreCounts]
    counts: Mapping[str, Mapping[str, float]]

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        metrics = folder.read_metrics()
        scoring, folds = Scoring.of(metrics), range(len(metrics.get("folds", ())))
        parts = [RunFolder(folder.folds / str(number)) for number in folds] or [folder]
        history = History.read((part.history for part in parts), metrics["sites"], scoring.titles)
        each = [part.read_metrics() for part in parts if part.metrics.exists()] if folds else [metrics]
        released: dict[str, list[Mapping[str, float]]] = {}
        for name, site in (item for own in each for item in own["sites"].items()):
            released.setdefault(name, []).append(site["class_counts"])
        counts = {
            name: {key: fmean(own[key] for own in tables) for key in tables[0]}
            for name, tables in released.items()
        }
        return cls(read_toml(folder.config), metrics, scoring, history, read_histograms(folder), counts)

    @property
    def folds(self) -> int:
        return len(self.metrics.get("folds", ()))

    @property
    def is_deployed(self) -> bool:
        """A real site runs its own part locally, so only its note tells its folder from a simulation's."""
        at_a_site = any(note.startswith("These are the figures of site ") for note in self.metrics["notes"])
        return at_a_site or self.config["runtime"]["name"] == "network"

    @property
    def is_noised(self) -> bool:
        """Whether the validation and test figures are."""
        return "noise" in self.metrics["test"]

    def intervals_of(self, scores: Mapping[str, Any] | None) -> Mapping[str, Any]:
        """Under privacy, only those for the noise. The others rest on what no site releases."""
        if scores and "noise" in scores:
            return noise_intervals(scores, self.scoring.are_fractions)
        return {} if self.metrics["privacy"] or not scores else scores.get("intervals") or {}

    @property
    def about_intervals(self) -> str:
        intervals = self.intervals_of(self.metrics["test"])
        if not any(intervals.get(key) for key in self.scoring.titles):
            exact = self.metrics["privacy"] and self.metrics["test"].get("intervals")
            return (
                "Intervals are left to metrics.json, as private sites would not release them."
                if exact
                else ""
            )
        said = f"Ranges are {intervals.get('level', 0.95):.0%} intervals"
        if self.is_noised:
            return f"{said} for the noise alone, which leave out the luck of the sample."
        if "patients" not in intervals:
            return f"{said}."
        source = "the summed counts of" if intervals.get("method") == "counts" else "resampling"
        return f"{said} from {source} {counted(intervals['patients'], 'patient')}."

    @property
    def trained_on(self) -> tuple[int | None, str]:
        """How much the sites trained on, and of what: beats, windows or, under DP, its unit."""
        sites = self.metrics["sites"].values()
        sizes = [
            (key.removeprefix("train_"), size)
            for site in sites
            for key, size in site.items()
            if key.startswith("train_")
        ]
        if known := [(units, size) for units, size in sizes if size is not None]:
            return sum(size for _, size in known), known[0][0]
        privacy = self.metrics["privacy"]
        return None, f"{privacy['unit']}s" if privacy else sizes[0][0]

    @property
    def count_names(self) -> list[str]:
        return list(next(iter(self.counts.values()), ()))
