"""Finished runs side by side. Runs that differ only in their seed form one row."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ecgfed_core import EcgfedError
from ecgfed_core.runfile import CONFIG, read_toml
from ecgfed_core.runfolder import RunFolder, essentials
from ecgfed_core.storage import write_csv

SCORES = ("accuracy", "balanced_accuracy", "macro_f1", "weighted_f1", "g_mean")
FIGURES = (*SCORES, "seconds", "upload_megabytes", "upload_bytes_per_weight")


@dataclass(frozen=True)
class Group:
    """Runs with the same settings. `variant` holds those that set it apart, other than its privacy budget."""

    variant: str
    seeds: list[int]
    runs: list[Mapping[str, Any]]

    @property
    def simulated(self) -> bool:
        return bool(self.runs[0]["simulated_data"])

    @property
    def privacy(self) -> Mapping[str, Any] | None:
        """That of the run which spent most."""
        return max(
            (run["privacy"] for run in self.runs if run["privacy"]), key=lambda p: p["epsilon"], default=None
        )

    @property
    def protection(self) -> str:
        if (privacy := self.privacy) is None:
            return "no DP"
        void = "" if privacy["guaranteed"] else " (no guarantee)"
        return f"epsilon {privacy['epsilon']:.3g} per {privacy['unit']}{void}"

    def spread(self, figure: str) -> tuple[float | None, float | None]:
        """The mean over the runs, and the sample standard deviation if there are several."""
        values = [value for run in self.runs if (value := _figures(run)[figure]) is not None]
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


def _figures(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    traffic = metrics["traffic"]
    return {key: metrics["test"][key] for key in SCORES} | {
        "seconds": metrics["seconds"],
        "upload_megabytes": traffic["upload_bytes"] / 1e6,
        "upload_bytes_per_weight": traffic["upload_bytes_per_weight"],
    }


def find_runs(paths: Iterable[Path]) -> list[RunFolder]:
    """Each path is a run folder, or has run folders at any depth below it."""
    found: dict[Path, RunFolder] = {}
    for path in paths:
        configs = [path / CONFIG] if (path / CONFIG).exists() else sorted(path.rglob(CONFIG))
        folders = [RunFolder(config.parent) for config in configs if "run_id" in read_toml(config)]
        if not folders:
            raise EcgfedError(f"{path} holds no run. Give run folders, or the folder of a sweep.")
        found |= {folder.path.resolve(): folder for folder in folders}
    return list(found.values())


def group_runs(folders: Iterable[RunFolder]) -> list[Group]:
    members: dict[str, list[tuple[int, Mapping[str, Any]]]] = defaultdict(list)
    for folder in folders:
        settings = essentials(read_toml(folder.config))
        seed = settings.pop("seed")
        members[json.dumps(settings, sort_keys=True)].append((seed, folder.read_metrics()))
    tables = [json.loads(key) for key in members]
    groups = [
        Group(_variant(table, tables), sorted(seed for seed, _ in runs), [metrics for _, metrics in runs])
        for table, runs in zip(tables, members.values(), strict=True)
    ]
    return sorted(groups, key=lambda group: (group.variant, -(group.privacy or {"epsilon": 1e99})["epsilon"]))


def _variant(own: Mapping[str, Any], tables: list[dict[str, Any]]) -> str:
    """The settings in which runs differ. An option is named only where runs with that plugin differ in it."""
    words = []
    for key, value in own.items():
        owner, _, option = key.rpartition(".")
        rivals = [
            table for table in tables if option == "name" or _plugin(table, owner) == _plugin(own, owner)
        ]
        shown_as_protection = key in ("privacy.name", "privacy.epsilon", "privacy.unit")
        if not shown_as_protection and any(table.get(key) != value for table in rivals):
            text = "+".join(map(str, value)) if isinstance(value, list) else value
            words.append(f"{key.removesuffix('.name')}={text}")
    return " ".join(words)


def _plugin(table: Mapping[str, Any], owner: str) -> object:
    """Which plugin, if any, holds the options under `owner`."""
    point, _, layer = owner.partition(".")
    return layer in table[point] if point == "transport" else table.get(f"{point}.name")


def write_table(path: Path, groups: Iterable[Group]) -> None:
    heading = ["settings", "epsilon", "epsilon_unit", "delta", "guaranteed", "simulated_data", "seeds"]
    rows = [
        [
            group.variant,
            *((group.privacy or {}).get(key) for key in ("epsilon", "unit", "delta", "guaranteed")),
            group.simulated,
            " ".join(map(str, group.seeds)),
            *(value for figure in FIGURES for value in group.spread(figure)),
        ]
        for group in groups
    ]
    write_csv(path, [heading + [name for figure in FIGURES for name in (figure, f"{figure}_sd")], *rows])
