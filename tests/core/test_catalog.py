import inspect
import re
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import SimpleNamespace

import pytest

from ecgfed_core import Catalog, EcgfedError, hookimpl, hookspecs, load_config, load_model
from ecgfed_core.cli.commands import usable_commands
from ecgfed_core.config import catalog
from ecgfed_core.contracts import Codec, Envelope, Filter, Guard, Plugin
from ecgfed_plugins.filter.bandpass import Bandpass
from ecgfed_plugins.filter.none import NoFilter
from tests.support import TINY, hooks_for, train


def test_every_hook_is_documented_and_has_a_bundled_plugin():
    bundled = Catalog()
    assert {name for name in vars(hookspecs) if name.startswith("register_")} == {
        *catalog.HOOKS.values(),
        "register_commands",
    }
    assert all(getattr(hookspecs, hook).__doc__ for hook in catalog.HOOKS.values())
    assert all(bundled.plugins.values()) and bundled.commands and not bundled.faults


def test_every_bundled_option_is_described():
    plugins = [plugin for point in catalog.CONTRACTS for plugin in Catalog().every(point)]
    assert [
        (p.name, name) for p in plugins for name, field in p.model_fields.items() if not field.description
    ] == []


def test_a_misspelt_hook_is_caught_at_load():
    with pytest.raises(EcgfedError, match="Did you mean 'register_models'"):
        Catalog([SimpleNamespace(register_model=hookimpl(lambda register: None))])


def test_run_finished_fires_once_on_the_whole_result_whatever_other_plugins_do(listener):
    seen = []
    broken = SimpleNamespace(run_finished=hookimpl(lambda job: 1 / 0))
    sound = SimpleNamespace(run_finished=hookimpl(lambda job: seen.append(job.folder.read_metrics())))
    result = train(TINY, {"rounds": 0, "split.folds": 2}, plugins=[broken, sound], observer=listener)
    assert seen == [result.metrics] and "ZeroDivisionError" in listener.notes[-1]


def test_a_plugin_at_the_wrong_hook_is_refused():
    with pytest.raises(EcgfedError, match="subclass of Model"):
        Catalog([SimpleNamespace(register_models=hookimpl(lambda register: register(NoFilter)))])


def test_a_name_taken_twice_stops_only_the_runs_that_ask_for_it(finished):
    class Rival(NoFilter):
        name = "bandpass"

    rivals = Catalog(hooks_for(Rival))
    assert type(load_config("quickstart", catalog=rivals).filter) is Bandpass
    assert type(load_model(finished.folder, plugins=hooks_for(Rival)).config.filter) is Bandpass
    for spec, overrides in (({"filter": "bandpass"}, {}), ("quickstart", {"filter.name": "bandpass"})):
        with pytest.raises(EcgfedError, match=r"ecgfed_plugins\.filter\.bandpass and .*test_catalog both"):
            load_config(spec, overrides=overrides, catalog=rivals)


def test_a_plugin_that_lacks_a_method_or_a_module_without_hooks_is_named():
    class Unfinished(Filter):
        name = "unfinished"

    with pytest.raises(EcgfedError, match="Unfinished must define apply"):
        Catalog(hooks_for(Unfinished))
    with pytest.raises(EcgfedError, match="@hookimpl"):
        Catalog([SimpleNamespace(register_filters=lambda register: None)])


def test_a_faulty_command_spoils_no_other():
    def run(): ...

    def odd(value: dict): ...

    def sound(): ...

    extended = Catalog(
        [SimpleNamespace(register_commands=hookimpl(lambda register: [*map(register, (run, odd, sound))]))]
    )
    commands = usable_commands(extended)
    assert sound in commands and run not in commands and odd not in commands
    assert "its name is taken" in extended.faults[0] and "odd" in extended.faults[1]


def test_the_reference_names_every_hook_method_and_bundled_plugin():
    page, bundled = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text(), Catalog()
    hooks = {name for name, spec in vars(hookspecs).items() if hasattr(spec, "ecgfed_spec")}
    assert set(re.findall(r"`(register_\w+|round_finished|run_finished)", page)) == hooks
    for contract, hook in catalog.HOOKS.items():
        (row,) = (
            line for line in page.splitlines() if line.startswith(f"| `{contract.hook_point}` | `{hook}`")
        )
        names = set(re.findall(r"`(\w+)`", row.split("|")[-2]))
        assert names == {
            plugin.name for plugin in bundled.every(contract.hook_point) if plugin in bundled.bundled
        }
    for contract in [Plugin, Guard, Envelope, Codec, *catalog.HOOKS]:
        section = page.partition(f"### `{contract.__name__}`")[2].partition("\n#")[0]
        documented = set(re.findall(r"^\| (?:\*\*)?`(\w+\(.*?\))`", section, re.MULTILINE))
        assert documented == {
            f"{name}({', '.join(p for p in inspect.signature(method).parameters if p != 'self')})"
            for name in vars(contract)
            if inspect.isroutine(method := getattr(contract, name, None)) and not name.startswith("_")
            if contract is Plugin or name not in dir(Plugin)
        }, contract


def test_a_broken_package_stops_only_the_runs_that_need_it(monkeypatch):
    broken = EntryPoint("broken", "no_such_package", "ecgfed")
    monkeypatch.setattr(catalog, "entry_points", lambda group: [broken, *entry_points(group=group)])
    assert load_config("quickstart").model.name == "compact"
    with pytest.raises(EcgfedError, match="'no_such_package' failed to load"):
        load_config({"model": "theirs"})
