from importlib.metadata import EntryPoint, entry_points
from types import SimpleNamespace

import pytest

from ecgfed_core import Catalog, EcgfedError, catalog, hookimpl, hookspecs, load_config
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


def test_a_name_taken_twice_stops_only_the_runs_that_use_it():
    class Rival(NoFilter):
        pass

    rivals = Catalog(hooks_for(Rival))
    assert load_config({}, catalog=rivals).filter.name == "bandpass"
    with pytest.raises(EcgfedError, match=r"ecgfed_plugins\.filter\.none and .*test_catalog both"):
        load_config({"filter": "none"}, catalog=rivals)


def test_a_broken_package_stops_only_the_runs_that_need_it(monkeypatch):
    broken = EntryPoint("broken", "no_such_package", "ecgfed")
    monkeypatch.setattr(catalog, "entry_points", lambda group: [broken, *entry_points(group=group)])
    assert load_config("quickstart").model.name == "compact"
    with pytest.raises(EcgfedError, match="'no_such_package' failed to load"):
        load_config({"model": "theirs"})
