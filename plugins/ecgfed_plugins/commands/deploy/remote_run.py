"""A run file as a server without data reads it: its dataset only says what the sites must have."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, get_args

from ecgfed_core import Catalog, EcgfedError, NetworkFile, OwnModel, RunConfig, RunFile, RunSpec
from ecgfed_core.contracts import STANDARD_LEADS, Unit
from ecgfed_plugins.commands.deploy.policy import map_options
from ecgfed_plugins.commands.deploy.rules import learns_labels
from ecgfed_plugins.dataset.aami import CLASSES

# The option of `remote` that may be given with any dataset, since the sites' own can differ from it.
PER = "per"


def deployed_config(spec: RunSpec, overrides: Mapping[str, Any], kit: Path, catalog: Catalog) -> RunConfig:
    settings = {"runtime.name": "network", "runtime.kit": str(kit.resolve()), **overrides}
    per = settings.pop(f"dataset.{PER}", None)
    run_file = RunFile.find(spec, catalog).changed(None, settings)
    if isinstance(dataset := run_file.table["dataset"], dict) and dataset.get("name") != "remote":
        run_file = run_file.replacing(dataset={key: value for key, value in dataset.items() if key != PER})
        per = dataset.get(PER) if per is None else per
    if per not in (None, *get_args(Unit)):
        raise EcgfedError(f'{run_file.origin}: dataset.{PER} is what the sites label: "beat" or "record".')
    written = run_file.assemble()
    _check_chooses_no_records(run_file, written)
    _check_can_be_sent(run_file, written)
    if written.runtime.name != "network":
        raise EcgfedError("'ecgfed server' trains over the network. To simulate, use 'ecgfed run'.")
    remote = _description(run_file, written) | ({PER: per} if per else {})
    return run_file.replacing(partitioner={"name": "by_site"}, dataset=remote).validate()


def _check_chooses_no_records(run_file: RunFile, config: RunConfig) -> None:
    """A registry run's own choice among public records is for simulating it, and is passed over."""
    specs = (run.get("dataset") for run in run_file.registry.runs.values())
    presets = [own for spec in specs for own in (spec if isinstance(spec, list) else [spec])]
    for member in config.dataset.members():
        namesakes = [own for own in presets if isinstance(own, dict) and own.get("name") == member.name]
        for key in member.record_filters:
            if not (field := type(member).model_fields.get(key)):
                continue
            if getattr(member, key) not in (
                field.default,
                *(own.get(key, field.default) for own in namesakes),
            ):
                raise EcgfedError(
                    f"{run_file.origin}: dataset.{key} chooses records, which only a site may do. Remove it; "
                    f"a site can give --set dataset.{key}=... itself."
                )


def _check_can_be_sent(run_file: RunFile, config: RunConfig) -> None:
    if mapped := getattr(config.task, "label_map", None):
        raise EcgfedError(
            f"{run_file.origin}: label_map says what a site's labels count as, which only that site may do. "
            f"Remove it, and start each such site with {map_options(mapped)}."
        )
    if isinstance(model := config.model, OwnModel) and not isinstance(model.network.source, NetworkFile):
        raise EcgfedError(
            f"{run_file.origin}: the server sends no code, so each site needs a file to approve. "
            f'Save the network in one, and set model = "my_nets.py:{model.name.rpartition(":")[2]}".'
        )


def _description(run_file: RunFile, config: RunConfig) -> dict[str, Any]:
    """The table of the `remote` dataset that stands for the run's own."""
    own, leads, unit, unseen = list[str](), config.leads, "record", ""
    try:
        own, leads, unit = list(config.dataset.classes()), config.lead_names, config.dataset.unit()
    except (EcgfedError, OSError) as error:
        unseen = str(error).partition(". ")[0]
    remote = {"name": "remote", "labels": own, "leads": leads or list(STANDARD_LEADS), PER: unit}
    shape = run_file.replacing(dataset=remote).assemble().shape
    if unseen and not (shape.classes and leads):
        classes = 'classes = ["Normal", "RBBB"] and ' * learns_labels(config)
        raise EcgfedError(
            f"{run_file.origin}: the server cannot look at the data ({unseen}), so the run must say what it "
            f'holds. Add, for example, {classes}leads = ["I", "II"].'
        )
    if not learns_labels(config):
        return remote | {PER: shape.unit}
    could_be_beats = config.task.targets == "class" and shape.example == "beat"
    per = _unit(shape.classes, own, shape.unit) if could_be_beats else "record"
    return remote | {"labels": shape.classes, PER: per}


def _unit(classes: Collection[str], own: Collection[str], own_unit: Unit) -> Unit:
    """What the classes belong to. A name shared with a dataset of beats, such as N, does not settle it."""
    wanted, known = {*map(str.casefold, classes)}, {*map(str.casefold, own)}
    if wanted & known and (own_unit == "record" or wanted <= known or known <= wanted):
        return own_unit
    return "beat" if set(classes) <= set(CLASSES) else "record"
