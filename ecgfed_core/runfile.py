"""Finding a run's tables: run files, the registry, `extends`, `--data` and `--set`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecgfed_core.catalog import CONTRACTS, Catalog
from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Dataset
from ecgfed_core.errors import EcgfedError, did_you_mean
from ecgfed_core.plugin_files import allow, check_allowed, is_allowed
from ecgfed_core.storage import FORMAT, check_format
from ecgfed_core.tables import Table, anchor, merge, override, plugin_names, read_toml
from ecgfed_core.validation import FALLBACKS, assemble, validate

RunSpec = str | Path | Mapping[str, Any]

REGISTRY, CONFIG = "registry.toml", "config.toml"
# A run folder's config.toml holds these beside the run itself.
STAMPS = ("format", "run_id", "versions")
ONLY_FOR_TRAINING = ("loss", "aggregator", "transport", "runtime")
_NOT_DESCRIBED = ("seed", "report", "baselines", "explainer", FALLBACKS)


def load_config(
    spec: RunSpec,
    *,
    data: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    catalog: Catalog | None = None,
) -> RunConfig:
    """Resolve and validate a run: a registry name, a run file, a run folder or a mapping."""
    catalog = catalog or Catalog()
    return apply_changes(*resolve(spec, catalog), data, overrides or {}, catalog)


def stored_config(path: Path, catalog: Catalog) -> RunConfig:
    """The config of a trained run. Neither its data nor what only trained it need be at hand."""
    table = read_toml(path)
    check_format(path, table.get("format"))
    for file in filter(is_allowed, _plugin_files(table)):
        catalog.add_file(file)
    for point in ONLY_FOR_TRAINING:
        if any(name not in catalog.plugins[point] for name in plugin_names(table.get(point, []))):
            table[point] = Registry.load().defaults[point]
    try:
        return assemble({key: value for key, value in table.items() if key not in STAMPS}, catalog, str(path))
    except EcgfedError:
        for file in _plugin_files(table):
            check_allowed(file, path)
        raise


def apply_changes(
    table: Table, origin: str, data: str | Path | None, overrides: Mapping[str, Any], catalog: Catalog
) -> RunConfig:
    return validate(changed(table, origin, data, overrides, catalog), catalog, origin)


def changed(
    table: Table, origin: str, data: str | Path | None, overrides: Mapping[str, Any], catalog: Catalog
) -> Table:
    if "sweep" in table:
        raise EcgfedError(f"{origin} is a grid of runs. Start it with `ecgfed sweep`.")
    typed: Table = {}
    for key, value in overrides.items():
        typed = override(typed, key, value)
    for file in _plugin_files(anchor(table | typed, Path())):
        use_plugin_file(file, catalog)
    _check_names(typed, catalog)
    before = _described(table)
    if data is not None:
        table = merge(table, {"dataset": dataset_for(str(data), catalog)})
    for key, value in overrides.items():
        table = override(table, key, value)
    if "description" not in typed and _described(table) != before:
        table = table | {"description": ""}
    return anchor(table, Path())


def _described(table: Table) -> Table:
    """What a description may speak of. Nothing tells which of it a text does, so any change voids it."""
    runtime = plugin_names(table.get("runtime", []))
    return {key: value for key, value in table.items() if key not in _NOT_DESCRIBED} | {"runtime": runtime}


def use_plugin_file(path: Path, catalog: Catalog) -> None:
    if not path.is_file():
        raise EcgfedError(f"There is no plugin file {path}. Correct the path.")
    catalog.add_file(path)
    allow(path)


def _plugin_files(table: Table) -> list[Path]:
    """What is not a list of paths is left for validation to name."""
    files = table.get("plugin_files")
    return [Path(file) for file in files if isinstance(file, str)] if isinstance(files, list) else []


def _check_names(typed: Table, catalog: Catalog) -> None:
    """Where the user wrote a name that two plugins have, either may be meant."""
    for point in CONTRACTS.keys() & typed.keys():
        for name in plugin_names(typed[point]):
            catalog.check_unrivalled(point, name)


def resolve(spec: RunSpec, catalog: Catalog) -> tuple[Table, str]:
    """A run's table laid over those it extends and the defaults, and what to call it in errors."""
    registry = Registry.load()
    if isinstance(spec, Mapping):
        table, origin = dict(spec), "the run"
    elif isinstance(spec, str) and spec in registry.runs:
        table, origin = (
            {"extends": spec, "description": registry.runs[spec].get("description", "")},
            f"run '{spec}'",
        )
    else:
        path = Path(spec) / CONFIG if Path(spec).is_dir() else Path(spec)
        if not path.is_file():
            hint = did_you_mean(str(spec), [*registry.runs, *map(str, path.parent.glob("*.toml"))])
            raise EcgfedError(f"'{spec}' is neither a run file nor a run in the registry. {hint}")
        table, origin = anchor(read_toml(path), path.parent), str(path)
    check_format(origin, table.get("format", FORMAT))
    if "run_id" not in table:
        _check_names(table, catalog)
    return registry.expand({key: value for key, value in table.items() if key not in STAMPS}, origin), origin


@dataclass(frozen=True)
class Registry:
    """Named runs: the package's, and those of a registry.toml in the working folder, which win."""

    defaults: Table
    runs: dict[str, Table]
    # The segmenter for data without annotations.
    detector: str

    @classmethod
    def load(cls) -> "Registry":
        package = Path(__file__).parent
        # A wheel carries the file inside the package; a checkout has it one level up.
        bundled = read_toml(next(p for p in (package / REGISTRY, package.parent / REGISTRY) if p.exists()))
        local = read_toml(Path(REGISTRY)) if Path(REGISTRY).exists() else {}
        local.pop(FALLBACKS, None)  # In a checkout, the two files are one.
        runs, defaults = local.pop("runs", {}), local.pop("defaults", {})
        if (
            local
            or not isinstance(runs, dict)
            or not all(isinstance(t, dict) for t in [defaults, *runs.values()])
        ):
            key = next(iter(local), "runs")
            raise EcgfedError(f"{REGISTRY}: '{key}' is out of place. Put each run under [runs.NAME].")
        base = merge({}, bundled["defaults"]) | {FALLBACKS: bundled[FALLBACKS]}
        changed = {key: value for key, value in defaults.items() if value != bundled["defaults"].get(key)}
        return cls(merge(base, changed), bundled["runs"] | runs, bundled[FALLBACKS]["segmenter"])

    def expand(self, table: Table, origin: str) -> Table:
        chain, names = [table], list[str]()
        while (parent := chain[-1].get("extends")) is not None:
            if not isinstance(parent, str) or parent not in self.runs:
                hint = did_you_mean(str(parent), self.runs)
                raise EcgfedError(f"{origin}: extends: the registry has no run {parent!r}. {hint}")
            if parent in names:
                raise EcgfedError(
                    f"{origin}: extends goes in a circle: {' -> '.join([*names, parent])}. Cut it."
                )
            names.append(parent)
            chain.append(self.runs[parent])
        expanded = self.defaults
        for link in reversed(chain):
            expanded = merge(expanded, {key: value for key, value in link.items() if key != "extends"})
        return expanded | {"description": table.get("description", "")}


def dataset_for(data: str, catalog: Catalog) -> Table:
    if data in catalog.plugins["dataset"]:
        return {"name": data}
    path = Path(os.path.expanduser(data))  # noqa: PTH111 - pathlib raises for an unknown ~user.
    if not path.exists():
        hint = did_you_mean(data, catalog.plugins["dataset"])
        raise EcgfedError(f"'{data}' is neither a dataset nor a path that exists. {hint}")
    for dataset in catalog.every("dataset"):
        if issubclass(dataset, Dataset) and (options := dataset.options_for(path.resolve())) is not None:
            return {"name": dataset.name, **options}
    raise EcgfedError(f"No dataset recognises {path}. `ecgfed plugins dataset` lists what can be read.")
