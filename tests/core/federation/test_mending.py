import shutil
from pathlib import Path

import pytest

from ecgfed_core import EcgfedError
from tests.support import TINY, history, model_bytes, train, train_and_stop

RUN = TINY | {"dataset": {"name": "simulated", "patients": 12, "seconds": 15}}
SEALED = {"transport": ["tenseal", "rsa4096"]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    train_and_stop(RUN, {}, 2, folder / "stopped")
    changes = {"plain": {}, "sealed": SEALED, "folds": {"split.folds": 2, "rounds": 1}}
    return {name: train(RUN, own, out=folder / name) for name, own in changes.items()}


def damaged(runs, run, name, keep=0.5):
    """A copy of a run, in which one file keeps that share of its bytes, or that many fewer, or is gone."""
    shutil.copytree(runs["plain"].folder.with_name(run), "run")
    path = Path("run", name)
    whole = path.read_bytes()
    if keep is None:
        path.unlink()
    else:
        path.write_bytes(whole[: keep if keep < 0 else int(keep * len(whole))])
    return path, whole


def resume(**arguments):
    return train(Path("run"), {"runtime.workers": 1}, resume=True, **arguments)


@pytest.mark.parametrize(
    ("run", "name", "keep"),
    [
        ("plain", "model.safetensors", 0.5),
        ("plain", "model.safetensors", None),
        ("sealed", "model.safetensors", 0),
        ("plain", "history.csv", -40),
        ("plain", "server/global.safetensors", 0.5),
        ("sealed", "sites/site-1/global.safetensors", 0.5),
        ("sealed", "sites/site-0/model.safetensors", -1),
        ("plain", "sites/site-2/test.safetensors", 0.5),
        ("folds", "folds/1/model.safetensors", 0.5),
        ("folds", "histograms.safetensors", 0.5),
    ],
)
def test_a_finished_runs_file_comes_back_as_it_was(runs, listener, run, name, keep):
    path, whole = damaged(runs, run, name, keep)
    result = resume(observer=listener)
    assert path.read_bytes() == whole and str(path) in str(listener.notes)
    assert all(result.metrics[key] == runs[run].metrics[key] for key in ("test", "sites", "notes"))


@pytest.mark.parametrize("name", ["metrics.json", "server/summary.json"])
def test_results_are_written_again(runs, name):
    damaged(runs, "plain", name)
    assert resume().metrics["test"] == runs["plain"].metrics["test"]
    assert Path("run", name).read_text().endswith("}")


@pytest.mark.parametrize(
    ("name", "keep"),
    [("history.csv", -40), ("server/global.safetensors", 0.5), ("sites/site-1/global.safetensors", None)],
)
def test_an_unfinished_run_is_mended_and_ends_as_an_unbroken_one(runs, name, keep):
    damaged(runs, "stopped", name, keep)
    result = resume()
    assert model_bytes(result) == model_bytes(runs["plain"])
    assert [row["train_loss"] for row in history(result)] == [
        row["train_loss"] for row in history(runs["plain"])
    ]


@pytest.mark.parametrize(
    ("run", "name", "keep"),
    [
        ("plain", "history.csv", 0.3),
        ("stopped", "history.csv", 0.3),
        ("plain", "server/checkpoint.json", 0.5),
        ("stopped", "server/checkpoint.json", None),
        ("stopped", "server/changes/2.change", 0.5),
        ("plain", "sites/site-0/local.safetensors", 0.5),
        ("plain", "config.toml", 0),
        ("sealed", "sites/site-1/keys/tenseal.context", 0.5),
    ],
)
def test_what_cannot_be_mended_is_named_with_a_way_out(runs, run, name, keep):
    path, _ = damaged(runs, run, name, keep)
    with pytest.raises(EcgfedError, match=f"{path} is .*Restore it from a copy"):
        resume()


def test_a_run_goes_on_without_a_deleted_history_and_says_so(runs):
    damaged(runs, "stopped", "history.csv", None)
    result = resume()
    assert [row["round"] for row in history(result, "all")] == ["2", "3"]
    assert "history.csv was lost, and begins at round 2." in result.metrics["notes"]


def test_a_model_with_no_sound_copy_is_left_alone(runs):
    path, whole = damaged(runs, "plain", "model.safetensors")
    for part in ("server", "sites"):
        shutil.rmtree(Path("run", part))
    with pytest.raises(EcgfedError, match=f"{path} is damaged"):
        resume()
    assert whole.startswith(path.read_bytes())
