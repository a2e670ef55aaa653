"""From the tables of a run file to a `RunConfig`, or to a list of everything wrong with them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from ecgfed_core.config import RunConfig, Settings
from ecgfed_core.config.catalog import CONTRACTS, Catalog
from ecgfed_core.config.composition import Composed
from ecgfed_core.config.dataset_list import Combined
from ecgfed_core.config.own_model import OwnModel
from ecgfed_core.config.tables import LISTS
from ecgfed_core.contracts import Plugin
from ecgfed_core.contracts.task import Task
from ecgfed_core.errors import EcgfedError, did_you_mean

AS_ONE: dict[str, Any] = {"dataset": Combined, "aggregator": Composed}


def assemble(table: Mapping[str, Any], catalog: Catalog, origin: str) -> RunConfig:
    """Each setting and plugin checked alone, which touches no data."""
    problems: list[str] = []
    task = configure_task(table, catalog, problems)
    elsewhere = {*CONTRACTS, *_top_level_options(catalog)}
    plain = {key: value for key, value in table.items() if key not in elsewhere}
    settings = check_options(Settings, plain, "", problems, _top_level_options(catalog))
    plugins: dict[str, Any] = {"task": task}
    for point in (point for point in CONTRACTS if point in table and point != "task"):
        specs = table[point] if point in LISTS and isinstance(table[point], list) else [table[point]]
        made: list[Any] = [configure(point, spec, catalog, problems) for spec in specs]
        if not made:
            problems.append(f"{point}: the list is empty. {did_you_mean('', catalog.plugins[point])}")
        elif not problems:
            plugins[point] = (
                made if point == "transport" else AS_ONE[point](parts=made) if made[1:] else made[0]
            )
    if problems or not settings:
        raise refusal(origin, problems)
    return RunConfig(**dict(settings), **plugins).settled()


def configure_task(table: Mapping[str, Any], catalog: Catalog, problems: list[str]) -> Task | None:
    """The task, with those of its options that stand at the top of the file."""
    spec, above = table["task"], _top_level_options(catalog)
    if not isinstance(spec, dict):
        return None
    own: list[str] = []
    options = {key: table[key] for key in above if table.get(key, "none") != "none"}
    given = {key: value for key, value in spec.items() if key not in above or value != "none"}
    task = configure("task", options | given, catalog, own)
    problems += [line.removeprefix("task.") if re.split("[.:]", line)[1] in above else line for line in own]
    return task if isinstance(task, Task) else None


def _top_level_options(catalog: Catalog) -> list[str]:
    kinds = (kind for kind in catalog.every("task") if issubclass(kind, Task))
    return list(dict.fromkeys(key for kind in kinds for key in kind.top_level_options))


def refusal(origin: str, problems: list[str]) -> EcgfedError:
    return EcgfedError(
        f"{origin}:" + (f" {problems[0]}" if len(problems) == 1 else "\n  ".join(["", *problems]))
    )


def configure(point: str, spec: object, catalog: Catalog, problems: list[str]) -> Plugin | None:
    """The plugin that `spec` names, with its options; what is wrong is added to `problems`."""
    options = dict(spec) if isinstance(spec, dict) else {"name": spec}
    name = options.pop("name", None)
    if not isinstance(name, str):
        problems.append(f'{point}: give a name, or a table with one, as in {point} = {{ name = "..." }}.')
        return None
    if point == "model" and name in catalog.networks:
        own = check_options(OwnModel, options, "model.", problems)
        return own and own.of(catalog.networks[name])
    try:
        plugin = catalog.find(point, name)
    except EcgfedError as error:
        problems.append(f"{point}: {error}")
        return None
    # Advice to remove the option would, for an epsilon, be advice to train without privacy.
    if options and not plugin.model_fields:
        for other in (own for own in catalog.every(point) if options.keys() <= own.model_fields.keys()):
            key = next(iter(options))
            problems.append(
                f"{point}.{key}: '{name}' has no such option. Add name = \"{other.name}\" for it."
            )
            return None
    return check_options(plugin, options, f"{point}.", problems)


def check_options[Checked: BaseModel](
    model: type[Checked],
    values: Mapping[str, Any],
    prefix: str,
    problems: list[str],
    other_keys: Sequence[str] = (),
) -> Checked | None:
    try:
        return model.model_validate(_without_unset(model, values))
    except ValidationError as error:
        for fault in error.errors():
            key = ".".join(str(part) for part in fault["loc"])
            problems.append(
                f"{(prefix + key).rstrip('.')}: {_explain(model, key, fault, prefix, other_keys)}"
            )
        return None


def _without_unset(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null, so "none" takes back an optional key that an earlier layer set."""
    optional = {name for name, field in option_fields(model) if field.default is None}

    def kept(table: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        return {
            key: kept(value, f"{prefix}{key}.") if isinstance(value, dict) else value
            for key, value in table.items()
            if not (value == "none" and f"{prefix}{key}" in optional)
        }

    return kept(values, "")


def _explain(
    model: type[BaseModel], key: str, fault: Mapping[str, Any], prefix: str, other_keys: Sequence[str]
) -> str:
    match fault["type"]:
        case "extra_forbidden":
            owner = f"'{model.name}' has no such option" if issubclass(model, Plugin) else "no such key"
            return f"{owner}. {_nearest_key(model, key, prefix, other_keys)}"
        case "missing":
            return "this has no default, so it must be given."
        case "literal_error":
            choices = fault["ctx"]["expected"].split("'")[1::2]
            return f"{fault['input']!r} is not a choice. {did_you_mean(str(fault['input']), choices)}"
        case "model_type":
            return (
                f"this is a table of options, not {fault['input']!r}. {did_you_mean('', _under(model, key))}"
            )
        case "value_error":
            return f"{fault['ctx']['error']}."
    return f"{fault['msg'].replace('Input should', 'this should')}, not {fault['input']!r}."


def _nearest_key(model: type[BaseModel], key: str, prefix: str, other_keys: Sequence[str]) -> str:
    parent, _, leaf = key.rpartition(".")
    known = [*other_keys, *(name for name, _ in option_fields(model))]
    if model is Settings:
        known += ["extends", *CONTRACTS]
        known += [
            f"{point}.{name}" for point, contract in CONTRACTS.items() for name in contract.model_fields
        ]
    if misplaced := [name for name in known if name.rpartition(".")[2] == leaf]:
        return f"Did you mean '{prefix}{misplaced[0]}'?"
    return did_you_mean(
        leaf, [name.rpartition(".")[2] for name in known if name.rpartition(".")[0] == parent]
    )


def _under(model: type[BaseModel], key: str) -> list[str]:
    return [name for name, _ in option_fields(model) if name.startswith(f"{key}.")]


def option_fields(model: type[BaseModel]) -> Iterator[tuple[str, Any]]:
    """Each option's dotted name and pydantic field, those of nested tables included."""
    for name, field in model.model_fields.items():
        yield field.alias or name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from ((f"{name}.{inner}", nested) for inner, nested in option_fields(kind))
