"""TOML tables: reading them, and laying one over another."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ecgfed_core.config.catalog import CONTRACTS
from ecgfed_core.config.own_model import file_in
from ecgfed_core.config.settings import Settings
from ecgfed_core.errors import EcgfedError

Table = dict[str, Any]

LARGEST_FILE = 1_000_000
# Of tables and lists. No run comes near it, and code that recurses over them is safe below it.
DEEPEST = 32

# Hook points that take a list of plugins.
LISTS = ("dataset", "aggregator", "transport")
_ENDLESS_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{DEEPEST}}}"""
)


def anchor(table: Table, base: Path) -> Table:
    """With every path in it absolute, so that the run works from any folder."""

    def absolute(path: Any) -> Any:
        if isinstance(path, list):
            return [absolute(item) for item in path]
        if isinstance(path, str) and path != "none":
            return os.path.abspath(base / os.path.expanduser(path))  # noqa: PTH100, PTH111
        return path

    def within(owner: Any, *keys: str) -> Any:
        if isinstance(owner, list):
            return [within(item, *keys) for item in owner]
        return (
            owner | {k: absolute(owner[k]) for k in keys if k in owner} if isinstance(owner, dict) else owner
        )

    def networks(spec: Any) -> Any:
        """Those in a model's name or table, and in the grids of a sweep."""
        if isinstance(spec, list):
            return [networks(item) for item in spec]
        if isinstance(spec, dict):
            return spec | {k: networks(spec[k]) for k in ("model", "name", "model.name") if k in spec}
        return f"{absolute(str(file))}:{spec.rpartition(':')[2]}" if (file := file_in(spec)) else spec

    anchored: Table = within(table, "init_from", "plugin_files")
    anchored |= {key: networks(table[key]) for key in ("model", "sweep") if key in table}
    for point, key in (("model", "weights"), ("runtime", "kit")):
        # Only what is there, since another plugin's option of that name may be no path.
        path = _as_table(table.get(point)).get(key)
        if isinstance(path, str) and os.path.exists(absolute(path)):  # noqa: PTH110
            anchored[point] = within(anchored[point], key)
    return anchored | ({"dataset": within(table["dataset"], "path")} if "dataset" in table else {})


def read_toml(path: Path) -> Table:
    if path.stat().st_size > LARGEST_FILE:
        raise EcgfedError(f"{path} is over 1 MB, too large to be a run file. Check the path.")
    try:
        table = _parse_toml(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise EcgfedError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise EcgfedError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    check_plain(table, path)
    return table


def check_plain(value: object, origin: object, keys: tuple[str, ...] = ()) -> None:
    """Refuse what tomllib or a shell lets through, and no path, message or stored config can hold."""
    if len(keys) > DEEPEST:
        raise EcgfedError(f"{origin}: {keys[0]} is nested too deeply. Check its dots and brackets.")
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            check_plain(item, origin, (*keys, str(key)))
    elif isinstance(value, int) and value.bit_length() > 64:
        raise EcgfedError(f"{origin}: {'.'.join(keys)} has too many digits. Give a smaller number.")
    elif isinstance(value, str) and re.search(r"[\0\ud800-\udfff]", value):
        raise EcgfedError(f"{origin}: {'.'.join(keys)} holds a NUL, or is not UTF-8. Type it again.")


def _parse_toml(text: str) -> Table:
    if key := _ENDLESS_KEY.search(text):  # tomllib's memory grows with the square of a key's parts.
        raise ValueError(f"a key has over {DEEPEST} parts, at {key[0][:40]}")
    return tomllib.loads(text)


def merge(base: Table, changes: Mapping[str, Any]) -> Table:
    """Lay `changes` over `base`. Tables merge, and anything else is replaced."""
    merged = dict(base)
    for key, value in _with_suspension_apart(changes).items():
        if key == "transport" or (key in LISTS and list in (type(value), type(base.get(key)))):
            old = base.get(key, [])
            merged[key] = _merge_lists(old if isinstance(old, list) else [old], value)
        elif key in CONTRACTS:
            merged[key] = _merge_plugin(key, base.get(key, {}), value)
        elif key not in Settings.model_fields and key in (task := _as_table(base.get("task", {}))):
            # A task's option may also stand at the top, and the later layer wins wherever it stands.
            merged["task"] = merged["task"] | {key: _merge_tables(task[key], value)}
            merged[key] = value
        else:
            merged[key] = _merge_tables(base.get(key), value)
    return merged


def _with_suspension_apart(table: Mapping[str, Any]) -> Table:
    """Run files and stored runs may hold the `suspension` table inside that of the aggregator."""
    aggregator = table.get("aggregator")
    if not (isinstance(aggregator, dict) and "suspension" in aggregator):
        return dict(table)
    rest = {key: value for key, value in aggregator.items() if key != "suspension"}
    return {"suspension": aggregator["suspension"], **table, "aggregator": rest}


def _merge_tables(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge_tables(old.get(key), value) for key, value in new.items()}
    return new


def _as_table(spec: Any) -> Table:
    return spec if isinstance(spec, dict) else {"name": spec}


def _merge_plugin(point: str, old: Any, new: Any) -> Any:
    """A change of plugin keeps only the options that the whole hook point shares, such as `sites`."""
    old, new = _as_table(old), _as_table(new)
    if new.get("name", old.get("name")) != old.get("name"):
        old = {key: value for key, value in old.items() if key in CONTRACTS[point].model_fields}
    return _merge_tables(old, new)


def _merge_lists(old: list[Table], new: Any) -> list[Table]:
    """The list is replaced, but a plugin that stays keeps its options."""
    layers = [_as_table(layer) for layer in (new if isinstance(new, list) else [new])]
    if isinstance(new, dict) and "name" not in new:
        # Options alone go to the first plugin, and the rest of the list stays.
        return [_merge_tables(old[0] if old else {}, new), *old[1:]]
    return [
        _merge_tables(next((kept for kept in old if kept.get("name") == layer.get("name")), {}), layer)
        for layer in layers
    ]


def nested(key: str, value: Any) -> Table:
    """The table in which a dotted key has this value."""
    if key == "extends":
        raise EcgfedError(f"--set cannot change extends. Run '{value}' itself, or edit the run file.")
    if key == "transport.name":
        key = "transport"
    for part in reversed(key.split(".")):
        value = {part.strip(): value}
    check_plain(value, "--set")
    return dict(value)


def parse_overrides(settings: Iterable[str]) -> Table:
    """`KEY=VALUE` strings as a mapping. A value that is not TOML is taken as text."""
    overrides: Table = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals and text):
            raise EcgfedError(f"--set {setting}: write it as KEY=VALUE, as in --set train.epochs=2.")
        overrides.pop(key, None)  # The last mention decides its place in the order, too.
        try:
            overrides[key] = _parse_toml(f"value = {text}")["value"]
        except ValueError, RecursionError:
            if text[0] in "[{":
                raise EcgfedError(
                    f"--set {setting}: the value is not valid TOML. Quote each string, and the whole "
                    """for the shell, as in --set 'leads=["II", "V1"]'."""
                ) from None
            overrides[key] = text
    return overrides


def model_in(table: Mapping[str, Any]) -> Any:
    """The model's name, or from Python perhaps a network itself."""
    return _as_table(table.get("model")).get("name")


def with_model(table: Mapping[str, Any], name: str) -> Table:
    """With that name for the model, and its options as they are."""
    return {**table, "model": _as_table(table.get("model", {})) | {"name": name}}


def plugin_names(specs: Any) -> list[str]:
    return [str(_as_table(spec).get("name")) for spec in (specs if isinstance(specs, list) else [specs])]


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
