"""The run that inspect judges by: the defaults, with what --set changes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ecgfed_core import EcgfedError, RunConfig, RunFile, check_installed
from ecgfed_core.contracts import Dataset, Task
from ecgfed_plugins.dataset.diagnoses import DiagnosisDataset
from ecgfed_plugins.dataset.formats import ReadOptions
from ecgfed_plugins.dataset.formats.files import is_annotated
from ecgfed_plugins.dataset.layouts import Wanted, read_layout
from ecgfed_plugins.dataset.layouts.manifest import find_manifest

# The keys that decide which records a run keeps.
SETTABLE = (
    "task",
    "classes",
    "label_map",
    "model",
    "dataset",
    "filter",
    "segmenter",
    "leads",
    "rate",
    "plugin_files",
)
# PTB-XL keeps a record three levels below its index.
DATABASE_DEPTH = 3
# The path and the flags say these.
GIVEN_OTHERWISE = ("", "name", "path", *asdict(ReadOptions()))


@dataclass(frozen=True)
class Settings:
    """`defaults` is a run that sets nothing."""

    defaults: RunFile
    overrides: Mapping[str, Any]

    def __post_init__(self) -> None:
        for key in self.overrides:
            table, _, option = key.partition(".")
            if table not in SETTABLE or (table == "dataset" and option in GIVEN_OTHERWISE):
                raise EcgfedError(
                    f"--set {key}: inspect takes only {', '.join(SETTABLE)}. Give the data as the path, "
                    "and describe the files with --rate, --units and --leads."
                )

    def database_around(self, path: Path) -> Path | None:
        """The folder of the database that a path is part of, where only that can tell its labels."""
        with suppress(EcgfedError):
            self.suited_to(path)[0].dataset(path, ReadOptions())
            return None
        kinds = [
            kind for kind in self.defaults.catalog.every("dataset") if issubclass(kind, DiagnosisDataset)
        ]
        for folder in path.resolve().parents[:DATABASE_DEPTH] if not find_manifest(path) else ():
            with suppress(OSError):
                if any(kind.options_for(folder) is not None for kind in kinds):
                    return folder
        return None

    def suited_to(self, path: Path) -> tuple[Self, list[str]]:
        """Unless a task is set, data with several labels for a record gets a task for that, and a note."""
        kinds = (kind for kind in self.defaults.catalog.every("task") if issubclass(kind, Task))
        if self._sets("task") or not (name := next((k.name for k in kinds if k.targets == "labels"), None)):
            return self, []
        other = replace(self, overrides={"task": name, **self.overrides})
        with suppress(EcgfedError):  # The collection reports it.
            own, theirs = (each._file().dataset_for(str(path))["name"] for each in (self, other))
            if own != theirs or _lists_several_labels(path):
                return other, [
                    f'Records here have several labels, so they are judged as by a run with task = "{name}".'
                ]
        return self, []

    def shown(self) -> RunConfig:
        """Without the data, and with a detector even where a run would take annotated beats."""
        detecting = self.defaults.under({"segmenter": self.defaults.registry.fallbacks["segmenter"]})
        config = replace(self, defaults=detecting)._file().assemble()
        check_installed([config.filter, config.segmenter, config.task])
        return config

    def dataset(self, path: Path, read_options: ReadOptions) -> Dataset:
        file = replace(self._file(), origin=str(path))
        spec = file.dataset_for(str(path))
        if spec["name"] == "folder":
            spec |= asdict(read_options) | {"leads": list(read_options.leads) if read_options.leads else None}
        options = {key: value for key, value in self.overrides.items() if key.startswith("dataset.")}
        dataset = file.replacing(dataset=spec).changed(overrides=options).assemble().dataset
        dataset.classes()  # Raises where the files have no labels.
        return dataset

    def as_run(self, shown: RunConfig, dataset: Dataset | None) -> RunConfig:
        """With the dataset, and with the default segmenter where a run would use that and no detector."""
        if not dataset:
            return shown
        run, own = shown.model_copy(update={"dataset": dataset}), self._file().assemble().segmenter
        return (
            run
            if self._sets("segmenter") or run.unmet_needs(own)
            else run.model_copy(update={"segmenter": own})
        )

    def _sets(self, table: str) -> bool:
        return any(key.partition(".")[0] == table for key in self.overrides)

    def _file(self) -> RunFile:
        apart = {key: value for key, value in self.overrides.items() if not key.startswith("dataset.")}
        return self.defaults.changed(overrides=apart)


def _lists_several_labels(path: Path) -> bool:
    """Whether a manifest lists several for some record, or has 0/1 columns and no other labels."""
    if not find_manifest(path):
        return False
    layout = read_layout(path, Wanted("labels"))
    if layout.guessed:
        return not any(is_annotated(entry.path) for entry in layout.entries.values())
    return any(list((entry.findings or {}).values()).count(True) > 1 for entry in layout.entries.values())
