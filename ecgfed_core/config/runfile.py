"""A run as it is written: a file or a registry name, what it extends, `--data` and `--set`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ecgfed_core.config.catalog import CONTRACTS, Catalog
from ecgfed_core.config.own_code import NETWORK_COPY, NetworkFile
from ecgfed_core.config.own_model import Factory, file_in
from ecgfed_core.config.plugin_files import check_allowed, is_allowed, is_allowed_content
from ecgfed_core.config.registry import Registry
from ecgfed_core.config.run_config import RunConfig
from ecgfed_core.config.tables import (
    Table,
    anchor,
    flatten,
    merge,
    model_in,
    nested,
    plugin_names,
    read_toml,
    with_model,
)
from ecgfed_core.config.validation import assemble, configure_task, refusal
from ecgfed_core.contracts import Dataset
from ecgfed_core.errors import EcgfedError, did_you_mean
from ecgfed_core.storage import FORMAT, check_format

RunSpec = str | Path | Mapping[str, Any]

CONFIG = "config.toml"
# A run folder's config.toml holds these beside the run itself.
STAMPS = ("format", "run_id", "versions")
ONLY_FOR_TRAINING = ("loss", "aggregator", "suspension", "transport", "runtime")
# A description may speak of any other key, and nothing tells of which it does, so a change voids it.
NOT_DESCRIBED = ("seed", "report", "baselines", "external_test", "tensorboard", "explainer", "runtime")


def load_config(
    spec: RunSpec,
    *,
    data: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    model: str | Factory | None = None,
    catalog: Catalog | None = None,
) -> RunConfig:
    """Resolve and validate a run: a registry name, a run file, a run folder or a mapping."""
    overrides = {**({} if model is None else {"model": model}), **(overrides or {})}
    return RunFile.find(spec, catalog).changed(data, overrides).validate()


@dataclass(frozen=True)
class RunFile:
    """`table` has every layer merged. `unnamed` holds the hook points whose plugin is still a default."""

    table: Table
    origin: str
    catalog: Catalog
    registry: Registry
    unnamed: frozenset[str] = frozenset()
    # The dataset of the run that this one extends, for `--data` to go back to.
    inherited_dataset: Any = None

    @classmethod
    def of(cls, table: Mapping[str, Any], origin: str, catalog: Catalog) -> Self:
        """The table over the package's defaults, with no file read and no code loaded."""
        registry = Registry.load()
        return cls(registry.defaults, origin, catalog, registry, frozenset(registry.defaults)).under(table)

    @classmethod
    def find(cls, spec: RunSpec, catalog: Catalog | None = None) -> Self:
        found = cls.of({}, "the run", catalog or Catalog())
        runs = found.registry.runs
        if isinstance(spec, Mapping):
            table = found._named(dict(spec))
        elif isinstance(spec, str) and spec in runs:
            table = {"extends": spec, "description": runs[spec].get("description", "")}
            found = replace(found, origin=f"run '{spec}'")
        else:
            path = Path(spec) / CONFIG if Path(spec).is_dir() else Path(spec)
            if not path.is_file():
                hint = did_you_mean(str(spec), [*runs, *map(str, path.parent.glob("*.toml"))])
                raise EcgfedError(f"'{spec}' is neither a run file nor a run in the registry. {hint}")
            table, found = anchor(read_toml(path), path.parent), replace(found, origin=str(path))
        check_format(found.origin, table.get("format", FORMAT))
        if "run_id" not in table:
            found._check_names(table)
        for layer in found.registry.layers_of(_without(table, STAMPS), found.origin):
            inherited = found.table["dataset"] if "dataset" in layer else found.inherited_dataset
            found = replace(found.under(layer), inherited_dataset=inherited)
        return found

    @classmethod
    def stored(cls, path: Path, catalog: Catalog, model: str | Factory | None = None) -> RunConfig:
        """The config of a trained run. Neither its data nor what only trained it need be at hand.

        `model` is the user's own network, where the run cannot find it.
        """
        table = read_toml(path)
        check_format(path, table.get("format"))
        table |= anchor({"model": table["model"]}, path.parent) if file_in(model_in(table)) else {}
        for file in filter(is_allowed, _plugin_files(table)):
            catalog.add_file(file)
        if callable(model):
            table = with_model(table, catalog.add_network(model))
        elif model:
            table = anchor(with_model(table, model), Path())
        elif network := file_in(model_in(table)):
            table = with_model(table, _network_as_trained(table, network, path, catalog))
        if model:
            catalog.use_network(model_in(table))
        gone = [
            point
            for point in ONLY_FOR_TRAINING
            if any(name not in catalog.plugins[point] for name in plugin_names(table.get(point, [])))
        ]
        try:
            return cls.of(_without(table, (*STAMPS, *gone)), str(path), catalog).assemble()
        except EcgfedError:
            for file in _plugin_files(table):
                check_allowed(file, path)
            raise

    def under(self, layer: Mapping[str, Any]) -> Self:
        """With one more layer on top. Tables merge, and what the user names is never replaced."""
        named = {key for key, spec in layer.items() if not isinstance(spec, dict) or "name" in spec}
        return replace(self, table=merge(self.table, layer), unnamed=self.unnamed - named)

    def replacing(self, **values: Any) -> Self:
        """With these keys replaced whole; None removes one."""
        table = {key: value for key, value in (self.table | values).items() if value is not None}
        return replace(self, table=table, unnamed=self.unnamed - values.keys())

    def changed(self, data: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Self:
        """After `--data` and each `--set`, with its plugin files loaded and its paths absolute."""
        if "sweep" in self.table:
            raise EcgfedError(f"{self.origin} is a grid of runs. Start it with 'ecgfed sweep'.")
        layers, typed = [self._named(nested(key, value)) for key, value in (overrides or {}).items()], Table()
        for layer in layers:
            typed = merge(typed, layer)
        for file in _plugin_files(anchor(self.table | typed, Path())):
            self.catalog.use_file(file)
        self._check_names(typed)
        changed = self
        if data is not None:
            of_its_task = self.under({"task": typed["task"]}) if "task" in typed else self
            dataset, inherited = of_its_task.dataset_for(str(data)), self.inherited_dataset
            if plugin_names(inherited) == [dataset["name"]] != plugin_names(self.table["dataset"]):
                changed = changed.replacing(dataset=inherited)
            changed = changed.under({"dataset": dataset})
        for layer in layers:
            changed = changed.under(layer)
        if "description" not in typed and changed._described() != self._described():
            changed = changed.under({"description": ""})
        table = anchor(changed.table, Path())
        self.catalog.use_network(model_in(table))
        return replace(changed, table=table)

    def dataset_for(self, data: str) -> Table:
        """The table of the dataset that `--data` names, or of the first that recognises that path."""
        datasets = self.catalog.plugins["dataset"]
        if data in datasets:
            return {"name": data}
        path = Path(os.path.expanduser(data))  # noqa: PTH111 - pathlib raises for an unknown ~user.
        if not path.exists():
            hint = did_you_mean(data, datasets)
            raise EcgfedError(f"'{data}' is neither a dataset nor a path that exists. {hint}")
        task = configure_task(self.table, self.catalog, [])
        for dataset in self.catalog.every("dataset"):
            assert issubclass(dataset, Dataset)
            if task and task.targets not in (dataset.only_for or [task.targets]):
                continue
            if (options := dataset.options_for(path.resolve())) is not None:
                return {"name": dataset.name, **options}
        raise EcgfedError(f"No dataset recognises {path}. 'ecgfed plugins dataset' lists what can be read.")

    def assemble(self) -> RunConfig:
        """Each setting and plugin checked alone. Recipes fill in what the run leaves open."""
        recipes: Table = {}
        # Options given without a name may be for a plugin that a recipe is about to choose.
        open_points = self.unnamed.intersection(ONLY_FOR_TRAINING)
        bare = merge({}, {point: self.registry.defaults[point] for point in open_points})
        draft = replace(self, table=self.table | bare)
        config = assemble(draft._with_defaults(recipes), self.catalog, self.origin)
        defaults = dict(flatten(merge({}, self.registry.defaults)))
        given = {
            key
            for key, value in flatten(self.table)
            if value != defaults.get(key) or key.partition(".")[0] not in self.unnamed
        }
        # Privacy may choose the model, whose own recipe then has the rest.
        for point in ("privacy", "model"):
            if recipe := getattr(config, point).recipe(config, given):
                recipes = merge(merge({}, recipe), recipes)
                config = assemble(draft._with_defaults(recipes), self.catalog, self.origin)
        if draft.table == self.table:
            return config
        return assemble(self._with_defaults(recipes), self.catalog, self.origin)

    def validate(self) -> RunConfig:
        """The run checked whole: that its plugins fit together and fit its data."""
        config = self.assemble()
        for point in self.unnamed & self.registry.fallbacks.keys():
            if config.unmet_needs(getattr(config, point)):
                other = self.falling_back(point).assemble()
                config = config if other.unmet_needs(getattr(other, point)) else other
        if problems := list(dict.fromkeys(config.problems())):
            raise refusal(self.origin, problems)
        return config

    def falling_back(self, point: str) -> Self:
        """With the registry's stand-in at that hook point, under the options that are there."""
        return self.replacing(**{point: self.table[point] | {"name": self.registry.fallbacks[point]}})

    def _with_defaults(self, recipes: Table) -> Table:
        task = configure_task(self._over(recipes), self.catalog, [])
        return self._over(merge(merge({}, task.defaults() if task else {}), recipes))

    def _over(self, defaults: Table) -> Table:
        table = dict(self.table)
        for key, default in defaults.items():
            own = table.get(key, default)
            if not (isinstance(own, dict) and isinstance(default, dict)):
                table[key] = default if key in self.unnamed else own
            elif key in self.unnamed and "name" in default:
                table[key] = default | _without(own, ["name"])
            else:
                # A plugin's options are no use to another that the run names in its place.
                table[key] = default | own if default.get("name") in (None, own.get("name")) else own
        return table

    def _named(self, layer: Table) -> Table:
        """With a user's own network under its full name, so that the options given for it earlier stay."""
        if callable(model := model_in(layer)):
            return with_model(layer, self.catalog.add_network(model))
        return layer | anchor({"model": layer["model"]}, Path()) if file_in(model) else layer

    def _described(self) -> Table:
        return _without(self.table, NOT_DESCRIBED) | {"runtime": plugin_names(self.table.get("runtime", []))}

    def _check_names(self, typed: Table) -> None:
        """Where the user wrote a name that two plugins have, either may be meant."""
        for point in CONTRACTS.keys() & typed.keys():
            for name in plugin_names(typed[point]):
                self.catalog.check_unrivalled(point, name)


def _without(table: Mapping[str, Any], keys: Iterable[str]) -> Table:
    return {key: value for key, value in table.items() if key not in keys}


def _network_as_trained(table: Table, file: Path, config: Path, catalog: Catalog) -> str:
    """Load the run folder's copy, since the file itself may have been edited for the next experiment."""
    copy, attribute = config.parent.resolve() / NETWORK_COPY / file.name, model_in(table).rpartition(":")[2]
    if not copy.is_file():
        raise EcgfedError(f"{config} needs the network file {copy}. Restore it, or pass model= in Python.")
    if not is_allowed_content((code := NetworkFile.read(copy)).sha256):
        check_allowed(copy, config, "network")
    return catalog.add_network(code, attribute)


def _plugin_files(table: Table) -> list[Path]:
    """What is not a list of paths is left for validation to name."""
    files = table.get("plugin_files")
    return [Path(file) for file in files if isinstance(file, str)] if isinstance(files, list) else []
