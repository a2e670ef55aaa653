"""A sweep: a run file with one or more `sweep` tables, each a grid of values to try."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from ecgfed_core import (
    CONTRACTS,
    RUNS,
    Catalog,
    EcgfedError,
    Observer,
    Result,
    RunConfig,
    RunFile,
    RunFolder,
    carry_out,
    check_installed,
    digest_of,
    essentials,
    flatten,
    terminal,
)
from ecgfed_plugins.commands.compare.comparison import settings_of

MOST_RUNS = 10_000


def plan_sweep(
    spec: str | Path, data: str | Path | None, overrides: Mapping[str, Any], catalog: Catalog
) -> dict[str, RunConfig]:
    """Every run by its folder's name, all validated before the first starts."""
    file = RunFile.find(spec, catalog)
    origin, grids, file = file.origin, file.table.get("sweep"), file.replacing(sweep=None)
    grids = grids if isinstance(grids, list) else [grids]
    if not grids or not all(isinstance(grid, dict) and grid for grid in grids):
        raise EcgfedError(f"{origin} has no grid. Add a [sweep] table of lists, such as seed = [0, 1, 2].")
    axes = [dict(flatten(grid)) for grid in grids]
    for key, values in (item for grid in axes for item in grid.items()):
        if not isinstance(values, list) or not values:
            raise EcgfedError(f"{origin}: sweep.{key} must be a list of values to try.")
    # What the command line fixes is no longer an axis.
    axes = [{key: values for key, values in grid.items() if key not in overrides} for grid in axes]
    if sum(prod(map(len, grid.values())) for grid in axes) > MOST_RUNS:
        raise EcgfedError(f"{origin} asks for over {MOST_RUNS:,} runs. Try fewer values.")
    runs: dict[str, tuple[str, RunConfig]] = {}
    for grid in axes:
        for values in product(*grid.values()):
            cell = dict(zip(grid, values, strict=True))
            label = "_".join(_words(cell))
            changes = _with_overrides(file.table, cell, overrides)
            config = replace(file, origin=f"{origin} at {label}").changed(data, changes).validate()
            check_installed(config.plugins)
            # Named by its settings, so a changed sweep adds runs and never takes an old one for a new.
            digest = _digest_of_run(config)
            runs.setdefault(digest, (f"{label[:80]}_{digest[:8]}".lstrip("_"), config))
    return dict(runs.values())


def _digest_of_run(config: RunConfig) -> str:
    return _digest(config.table(), digest_of(config.plugin_files) if config.plugin_files else "")


def _digest(table: Mapping[str, Any], code: str) -> str:
    return hashlib.sha256((json.dumps(essentials(table), sort_keys=True) + code).encode()).hexdigest()


def _under_older_names(home: Path, planned: Collection[str], catalog: Catalog) -> dict[str, RunFolder]:
    """By today's digest, the runs that were named before there were tasks."""
    others = (RunFolder(path) for path in sorted(home.glob("*")) if path.name not in planned)
    tables = ((folder, settings_of(folder, catalog)) for folder in others if folder.holds_a_run())
    return {_digest(table, table.get("versions", {}).get("plugin_files", "")): own for own, table in tables}


def _with_overrides(
    table: Mapping[str, Any], cell: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Options set for the file's own plugin are not forced on one that a cell puts in its place."""
    own = {
        point: spec.get("name")
        for point, spec in table.items()
        if point in CONTRACTS and isinstance(spec, dict)
    }
    names = {
        point: value.get("name", own[point]) if isinstance(value, dict) else value
        for point, value in cell.items()
        if point in own
    }
    swapped = {point for point, name in names.items() if name != own[point]}
    shared = {f"{point}.{option}" for point in swapped for option in CONTRACTS[point].model_fields}
    return dict(cell) | {
        key: value
        for key, value in overrides.items()
        if key in shared or key.partition(".")[0] not in swapped
    }


def _words(cell: Mapping[str, Any]) -> Iterator[str]:
    for key, value in flatten(cell):
        text = "+".join(map(str, value)) if isinstance(value, list) else str(value)
        named = isinstance(value, str | list)
        yield re.sub(r"[^\w.+-]+", "", text if named else f"{key.rpartition('.')[2]}-{text}")


def sweep_folder(spec: str | Path, data: str | Path | None, out: str | Path | None) -> Path:
    return Path(out) if out else RUNS / "-".join([Path(spec).stem, *([Path(data).stem] if data else [])])


def sweep(
    spec: str | Path,
    *,
    data: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> list[Result]:
    """Run every cell of a sweep into its own folder. Finished runs are kept, and a broken one resumed."""
    catalog, results = Catalog(plugins), []
    runs = plan_sweep(spec, data, overrides or {}, catalog)
    home = sweep_folder(spec, data, out)
    earlier = _under_older_names(home, runs, catalog)
    for number, (name, config) in enumerate(runs.items(), 1):
        folder = RunFolder(home / name)
        if not folder.holds_a_run():
            folder = earlier.get(_digest_of_run(config), folder)
        line = f"Run {number} of {len(runs)}{', already done' * folder.metrics.exists()}: {folder.path.name}"
        (observer.note if observer else terminal(stderr=True).print)(line)
        results.append(carry_out(config, folder, True, catalog, observer))
    return results
