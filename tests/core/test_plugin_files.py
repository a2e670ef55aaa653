import shutil
from pathlib import Path

import pytest
import tomli_w

from ecgfed_core import EcgfedError, load_config, load_model
from ecgfed_core.observer import Observer
from ecgfed_core.storage import cache_home
from ecgfed_plugins.commands.sweep.sweeping import sweep
from tests.support import TINY, history, model_bytes, train

# The tutorial's own file, so that the page cannot go stale.
PAGE = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
SOURCE = PAGE.partition("```python\n")[2].partition("```")[0]
FILTER = """
from ecgfed_core.contracts import Filter
class Mine(Filter):
    name = "mine"
    def apply(self, signal, rate): return signal
@hookimpl
def register_filters(register): register(Mine)
"""
ASKING = {"plugin_files": ["my_plugin.py"], "aggregator": {"name": "capped", "norm": 0.05}}


@pytest.fixture
def run_file(tmp_path):
    (tmp_path / "my_plugin.py").write_text(SOURCE)
    (tmp_path / "run.toml").write_text(tomli_w.dumps(TINY | ASKING))
    return tmp_path / "run.toml"


def test_a_run_file_brings_its_own_plugin_to_workers_and_later_commands(run_file):
    inside, in_workers = (train(run_file, {"runtime.workers": workers}) for workers in (1, 2))
    assert model_bytes(inside) == model_bytes(in_workers) != model_bytes(train(TINY))
    assert load_model(inside.folder).config.aggregator.norm == 0.05


def test_opening_a_run_folder_runs_no_code_that_the_user_never_chose(run_file, cli, tmp_path):
    (tmp_path / "my_plugin.py").write_text(SOURCE + FILTER)
    folder, aggregated = (train(run_file, {"rounds": 0, "filter": name}).folder for name in ("mine", "none"))
    shutil.rmtree(cache_home().with_name("allowed"))
    (tmp_path / "my_plugin.py").write_text(f"{SOURCE}{FILTER}\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(EcgfedError, match="ecgfed plugins --file"):
        load_model(folder)
    assert load_model(aggregated).config.filter.name == "none"  # What only trained it is not needed.
    assert not (tmp_path / "ran").exists()
    assert "capped" in cli("plugins", "aggregator", "--file", tmp_path / "my_plugin.py")[1]
    assert load_model(folder).config.aggregator.name == "capped"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("import numpy", "import numbpy", r"No module named 'numbpy' \(line \d+\)"),
        ("class ", "klass ", "SyntaxError"),
        ("import numpy as np", "raise SystemExit", "SystemExit"),
        ("register_aggregators", "register_aggregator", "Did you mean 'register_aggregators'"),
        ("def step", "def stepp", "Capped.stepp would never be called. Did you mean 'step'"),
        ('"capped"', '"fedavg"', "both have the aggregator name 'fedavg'"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(run_file, tmp_path, old, new, words):
    (tmp_path / "my_plugin.py").write_text(SOURCE.replace(old, new))
    with pytest.raises(EcgfedError, match=rf"my_plugin\.py failed to load: .*{words}"):
        load_config(run_file)
    assert load_config(TINY).aggregator.name == "fedavg"


def test_the_key_can_be_set_taken_back_or_mistyped(run_file, tmp_path):
    overrides = {"aggregator": "capped", "plugin_files": [str(tmp_path / "my_plugin.py")]}
    assert load_config("quickstart", overrides=overrides).aggregator.name == "capped"
    assert (
        load_config(run_file, overrides={"plugin_files": "none", "aggregator": "fedavg"}).plugin_files is None
    )
    for value, words in (
        ("my_plugin.py", "should be a valid list"),
        (["absent.py"], "There is no plugin file"),
    ):
        with pytest.raises(EcgfedError, match=words):
            load_config({"plugin_files": value})


def test_an_edited_file_never_gives_back_the_old_result(run_file, tmp_path):
    sweep_file = tmp_path / "grid.toml"
    sweep_file.write_text(tomli_w.dumps(TINY | ASKING | {"rounds": 1, "sweep": {"seed": [0]}}))
    (before,) = sweep(sweep_file, observer=Observer())
    (tmp_path / "my_plugin.py").write_text(SOURCE.replace("model + change", "model - change"))
    (after,) = sweep(sweep_file, observer=Observer())
    assert model_bytes(after) != model_bytes(before)
    with pytest.raises(EcgfedError, match="before its plugin file changed"):
        train(before.folder, resume=True)


@pytest.mark.parametrize("transport", ["plain", "tenseal"])
def test_a_step_that_is_not_finite_is_told_of(run_file, tmp_path, transport):
    (tmp_path / "my_plugin.py").write_text(SOURCE.replace("model + change", "np.nan * change"))
    result = train(run_file, {"transport": transport})
    assert [row["status"] for row in history(result, "all")] == ["skipped"] * 3
    assert "3 of 3 rounds left the model as it was" in result.metrics["notes"][-1]


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("combine(self, updates, weights): return np.median(updates)", "combine must return a flat array"),
        ("weight(self, size): return 0", "must be a positive number"),
    ],
)
def test_a_wrong_answer_names_the_aggregator(run_file, tmp_path, method, words):
    (tmp_path / "my_plugin.py").write_text(SOURCE.replace("    def step", f"    def {method}\n    def step"))
    with pytest.raises(EcgfedError, match=f"aggregator 'capped': .*{words}"):
        train(run_file)
