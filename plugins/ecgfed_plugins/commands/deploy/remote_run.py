"""A run file as a server without data reads it: its dataset only says what the sites must have."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, get_args

from ecgfed_core import Catalog, EcgfedError, RunConfig, RunSpec
from ecgfed_core.config.runfile import changed, resolve
from ecgfed_core.config.validation import assemble, validate
from ecgfed_core.contracts import Unit
from ecgfed_plugins.dataset.aami import CLASSES

# The option of `remote` that may be given with any dataset, since the sites' own can differ from it.
PER = "per"


def deployed_config(spec: RunSpec, overrides: Mapping[str, Any], kit: Path, catalog: Catalog) -> RunConfig:
    table, origin = resolve(spec, catalog)
    runtime = {"name": "network", "kit": str(kit.resolve())}
    overrides = dict(overrides)
    per = overrides.pop(f"dataset.{PER}", None)
    table = changed(
        table, origin, None, {f"runtime.{k}": v for k, v in runtime.items()} | {**overrides}, catalog
    )
    if isinstance(dataset := table.get("dataset"), dict) and dataset.get("name") != "remote":
        table = table | {"dataset": {key: value for key, value in dataset.items() if key != PER}}
        per = dataset.get(PER) if per is None else per
    if per not in (None, *get_args(Unit)):
        raise EcgfedError(f'{origin}: dataset.{PER} is what the sites label: "beat" or "record".')
    written = assemble(table, catalog, origin)
    for member in written.dataset.members():
        for key in member.record_filters:
            field = type(member).model_fields.get(key)
            if field and getattr(member, key) != field.default:
                raise EcgfedError(
                    f"{origin}: dataset.{key} chooses records, which only a site may do. Remove it; "
                    f"a site can give `--set dataset.{key}=...` itself."
                )
    if written.runtime.name != "network":
        raise EcgfedError("`ecgfed server` trains over the network. To simulate, use `ecgfed run`.")
    held = {"partitioner": {"name": "by_site"}, "dataset": _description(written, origin, per)}
    return validate(table | held, catalog, origin)


def _description(config: RunConfig, origin: str, per: Unit | None) -> dict[str, Any]:
    try:
        own, leads, unit = list(config.dataset.classes()), config.lead_names, config.dataset.unit()
    except (EcgfedError, OSError) as error:
        if not (config.classes and config.leads):
            raise EcgfedError(
                f"{origin}: the server cannot look at the data ({str(error).partition('. ')[0]}), so the run "
                "must say what it holds. "
                'Add, for example, classes = ["Normal", "RBBB"] and leads = ["I", "II"].'
            ) from None
        own, leads, unit = [], config.leads, "record"
    classes = config.classes or own
    return {"name": "remote", "labels": classes, "leads": leads, PER: per or _unit(classes, own, unit)}


def _unit(classes: Collection[str], own: Collection[str], own_unit: Unit) -> Unit:
    """What the classes belong to. A name shared with a dataset of beats, such as N, does not settle it."""
    wanted, known = {*map(str.casefold, classes)}, {*map(str.casefold, own)}
    if wanted & known and (own_unit == "record" or wanted <= known or known <= wanted):
        return own_unit
    return "beat" if set(classes) <= set(CLASSES) else "record"
