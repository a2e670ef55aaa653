import tomllib
from pathlib import Path

import pytest
import tomli_w

from ecgfed_core import Catalog
from ecgfed_core.federation.server import Server
from ecgfed_plugins.commands.sweep.sweeping import plan_sweep
from tests.support import TINY

EXAMPLES = Path(__file__).parents[3] / "examples"


def write(sweep):
    Path("grid.toml").write_text(tomli_w.dumps(TINY | {"rounds": 1, "sweep": sweep}))


def test_runs_every_cell_and_continues_after_a_stop(cli, monkeypatch):
    write({"seed": [0, 1], "train": {"epochs": [1, 2]}})
    started, run = [], Server.run

    def counting(server):
        started.append((server.config.seed, server.config.train.epochs))
        if len(started) == 3:
            raise KeyboardInterrupt
        run(server)

    monkeypatch.setattr(Server, "run", counting)
    assert cli("sweep", "grid.toml")[0] != 0
    code, output = cli("sweep", "grid.toml")
    assert code == 0 and started == [(0, 1), (0, 2), (1, 1), (1, 1), (1, 2)]
    assert "epochs 2" in output.lower() and Path("runs/grid/compare.html").exists()
    finished = list(Path("runs/grid").glob("*/metrics.json"))
    assert len(finished) == 4

    # Before there were tasks, a run's settings and so its folder's name were others.
    older = finished[0].parent.rename("runs/grid/older") / "config.toml"
    table = tomllib.loads(older.read_text())
    older.write_text(tomli_w.dumps({key: value for key, value in table.items() if key != "task"}))
    assert "already done: older" in cli("sweep", "grid.toml")[1] and len(started) == 5


def test_grids_add_up_without_repeats_and_set_fixes_an_axis():
    write([{"seed": [0, 1], "loss": ["ce", "focal"]}, {"seed": [0], "rounds": [1, 2]}])
    assert len(plan_sweep("grid.toml", None, {}, Catalog())) == 5
    fixed = plan_sweep("grid.toml", None, {"seed": 7}, Catalog())
    assert [config.seed for config in fixed.values()] == [7] * 3


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({}, "has no grid"),
        ({"seed": 3}, "sweep.seed must be a list"),
        ({"loss": ["ce", "focall"]}, "Did you mean 'focal'"),
        ({"seed": list(range(200)), "rounds": list(range(200))}, "over 10,000 runs"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(cli, sweep, message):
    write(sweep)
    code, output = cli("sweep", "grid.toml")
    assert code == 1 and message in output and not Path("runs").exists()
    assert "ecgfed sweep" in cli("run", "grid.toml")[1]


def test_the_tradeoff_covers_each_protection():
    runs = plan_sweep(EXAMPLES / "privacy_tradeoff.toml", None, {}, Catalog()).values()
    kinds = {(getattr(run.privacy, "epsilon", None), run.transport[0].name) for run in runs}
    assert kinds >= {(None, "rsa4096"), (0.5, "rsa4096"), (8, "rsa4096"), (None, "tenseal"), (1, "tenseal")}


def test_set_reaches_only_the_cells_that_keep_its_plugin():
    runs = plan_sweep(EXAMPLES / "privacy_tradeoff.toml", None, {"privacy.epsilon": 3, "seed": 0}, Catalog())
    assert [getattr(run.privacy, "epsilon", None) for run in runs.values()] == [3, None, None, 3]


def test_the_patients_tradeoff_changes_nothing_but_privacy_and_seed():
    runs = plan_sweep(EXAMPLES / "privacy_tradeoff_patient.toml", None, {}, Catalog()).values()
    assert len({str(run.table() | dict.fromkeys(["privacy", "seed", "description"])) for run in runs}) == 1
    promises = [run.privacy.promise() for run in runs]
    assert promises.count(None) == 3 and {own.unit for own in promises if own} == {"patient"}
