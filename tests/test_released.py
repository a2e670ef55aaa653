"""What version 0.1 stored, and the plugins that it scaffolded, work with this tree.

No weights or keys are kept in git, so that commit is checked out and makes them afresh.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import pytest

from ecgfed_core import load_config, load_model, run
from ecgfed_core.config.catalog import Catalog
from ecgfed_core.observer import Observer
from ecgfed_core.storage import load_arrays
from ecgfed_plugins.commands.sweep.sweeping import plan_sweep
from tests.support import ONE_THREAD, TINY, history

ROOT, RELEASE = Path(__file__).parents[1], "4ffe58f"
RECORDS = {
    "dataset": {"name": "simulated", "task": "diagnosis", "patients": 45, "seconds": 4},
    "leads": ["V1"],
}
RUNS = {
    "beats": TINY
    | {"prior_correction": 0.5, "aggregator": {"name": "fedadam", "suspension": {"patience": 2}}},
    "private": TINY | {"model": "spectral_mlp", "privacy": {"name": "opacus", "epsilon": 8.0}},
    "encrypted": TINY | {"transport": "tenseal"},
    "folds": TINY
    | RECORDS
    | {
        "classes": ["Normal", "RBBB"],
        "split": {"folds": 2, "validation": 0.3},
        "operating_point": {"label": "RBBB", "specificity": 0.8},
    },
}
MAKE = """
import json, sys
import numpy as np
from ecgfed_core import load_model, run
from ecgfed_core.federation.server import Server
from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset.formats import Hints
from ecgfed_plugins.dataset.synthesis import synthesise
from ecgfed_plugins.inference.prediction import predict
from ecgfed_plugins.scaffold.package import HOOK_POINTS, write_package
from pathlib import Path

runs, save = json.loads(sys.argv[1]), Server._save
run(runs["beats"], out="finished", observer=Observer())
signal = synthesise(np.random.default_rng(0), 10).signal
np.savetxt("ecg.csv", signal.T, delimiter=",", header="II,V1", comments="")
(answer,) = predict(load_model("finished"), "ecg.csv", hints=Hints(360, "mV"))
np.save("probabilities.npy", answer.probabilities)

def stopping(server, settled):
    save(server, settled)
    if server.state.round == 2 and server.config.split.fold != 0:
        raise KeyboardInterrupt

Server._save = stopping
for name, spec in runs.items():
    try:
        run(spec, out=name, observer=Observer())
    except KeyboardInterrupt:
        pass
for hook in HOOK_POINTS:
    write_package(hook, f"my_{hook}", Path("plugins", hook))
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    tree, out = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("made")
    if subprocess.run(["git", "-C", ROOT, "archive", "-o", tree / "tree.tar", RELEASE]).returncode:
        pytest.skip("this copy lacks the git history")
    with tarfile.open(tree / "tree.tar") as archive:
        archive.extractall(tree, filter="data")
    environment = (
        os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join([str(tree), str(tree / "plugins")])}
    )
    subprocess.run([sys.executable, "-c", MAKE, json.dumps(RUNS)], cwd=out, env=environment, check=True)
    shutil.copytree(tree / "examples", out / "examples")
    shutil.copy(tree / "registry.toml", out)
    return out


def resumed(made, name):
    return run(shutil.copytree(made / name, name), resume=True, observer=Observer())


# One test, so that no second worker makes the files again.
def test_what_was_released_still_works(made, cli, subtests):
    for check in (
        a_finished_run_opens,
        a_stopped_run_ends_as_it_would_have,
        protected_runs_resume,
        folds_resume,
        run_files_load,
        scaffolded_plugins_pass_their_tests,
    ):
        with subtests.test(check.__name__):
            check(made, cli)


def a_finished_run_opens(made, cli):
    folder = shutil.copytree(made / "finished", Path("finished"))
    stored = (folder / "metrics.json").read_bytes()
    assert cli("predict", folder, made / "ecg.csv", "--rate", 360, "--units", "mV")[0] == 0
    with Path("predictions.csv").open() as file:
        rows = [[float(row[f"p_{name}"]) for name in "NSVFQ"] for row in csv.DictReader(file)]
    np.testing.assert_allclose(rows, np.load(made / "probabilities.npy"), atol=0.02)
    for command in (["report"], ["compare"], ["audit"], ["explain", "--per-class", 1], ["run", "--resume"]):
        code, output = cli(command[0], folder, *command[1:])
        assert code == 0, output
    assert (folder / "metrics.json").read_bytes() == stored
    assert load_model(folder).offset.any() and load_model(folder, site="site-1").shape.size_of("rr") == (2,)
    onward = run(TINY, overrides={"init_from": str(folder), "rounds": 0}, observer=Observer())
    assert onward.metrics["test"]["accuracy"] > 0.7


def a_stopped_run_ends_as_it_would_have(made, cli):
    result = resumed(made, "beats")
    ours, theirs = (
        load_arrays(folder / "model.safetensors")[0] for folder in (result.folder, made / "finished")
    )
    assert ours.keys() == theirs.keys() and all(np.array_equal(ours[key], theirs[key]) for key in ours)
    before = json.loads((made / "finished/metrics.json").read_text())
    assert result.metrics["test"]["confusion"] == before["test"]["confusion"]
    assert result.config.suspension.patience == 2
    assert (
        all(row["validation_balanced_accuracy"] for row in history(result, "all"))
        and len(history(result)) == 12
    )


def protected_runs_resume(made, cli):
    private, encrypted = resumed(made, "private"), resumed(made, "encrypted")
    # Its noise was calibrated to 8 by a Rényi accountant, which is about 7% looser than today's.
    assert 7.3 < private.metrics["privacy"]["epsilon"] < 7.6
    assert [row["status"] for row in history(encrypted, "all")] == ["combined"] * 3
    assert encrypted.metrics["test"]["accuracy"] > 0.7


def folds_resume(made, cli):
    metrics = resumed(made, "folds").metrics
    assert np.sum(metrics["test"]["confusion"]) == 34 and metrics["operating_point"]["label"] == "RBBB"


def run_files_load(made, cli):
    shutil.copy(made / "registry.toml", "registry.toml")
    for name in tomllib.loads(Path("registry.toml").read_text())["runs"]:
        assert load_config(name).task.name == "single_label"
    Path("registry.toml").unlink()
    for path in (made / "examples").glob("*.toml"):
        is_sweep = "sweep" in tomllib.loads(path.read_text())
        assert plan_sweep(path, None, {}, Catalog()) if is_sweep else load_config(path)


def scaffolded_plugins_pass_their_tests(made, cli):
    folders = [*(made / "plugins").iterdir(), made / "examples/ecgfed-krum"]
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join([*map(str, folders), *sys.path])}
    # Krum's other tests need it installed.
    chosen = ["-k", "not krum or TestKrum or Contract"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen, *folders]
    tested = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert tested.returncode == 0 and " skipped" not in tested.stdout, tested.stdout
