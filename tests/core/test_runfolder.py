import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import psutil
import pytest
import tomli_w

from benchmarks.parties import heed_ctrl_c
from ecgfed_core import EcgfedError, load_config
from ecgfed_core.observer import Observer
from ecgfed_core.store.folder import RunFolder
from tests.support import TINY, history, model_bytes, train


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_folder_holds_what_is_documented(finished):
    metrics = json.loads((finished.folder / "metrics.json").read_text())
    assert metrics == finished.metrics
    assert (metrics["format"], metrics["simulated_data"], metrics["privacy"]) == (2, True, None)
    assert metrics["classes"] == list("NSVFQ") and metrics["test"]["unit"] == "beat"
    supports = [sum(map(sum, site["test"]["confusion"])) for site in metrics["sites"].values()]
    assert sum(supports) == sum(row["support"] for row in metrics["test"]["per_class"].values()) > 0
    assert 4 < metrics["traffic"]["upload_bytes_per_weight"] < 5
    config = tomllib.loads((finished.folder / "config.toml").read_text())
    assert config["train"]["optimizer"] == "adam" and "torch" in config["versions"]
    assert [row["round"] for row in history(finished, "all") if row["validation_accuracy"]] == ["1", "2", "3"]


def test_its_config_repeats_the_run(finished):
    assert model_bytes(train(finished.folder / "config.toml")) == model_bytes(finished)
    assert model_bytes(train(TINY, {"seed": 1})) != model_bytes(finished)


def test_a_run_is_never_overwritten(finished):
    before = snapshot(finished.folder)
    with pytest.raises(EcgfedError, match="already holds a run"):
        train(TINY, out=finished.folder)
    with pytest.raises(EcgfedError, match=r"another train\.epochs"):
        train(TINY, {"train.epochs": 2}, out=finished.folder, resume=True)
    assert train(finished.folder, resume=True).metrics == finished.metrics
    assert snapshot(finished.folder) == before


@pytest.mark.parametrize("resume", [False, True])
def test_other_files_are_never_overwritten(resume):
    Path("thesis").mkdir()
    Path("thesis/history.csv").write_text("mine")
    with pytest.raises(EcgfedError, match="in use"):
        train(TINY, out="thesis", resume=resume)
    assert snapshot(Path("thesis")) == {Path("thesis/history.csv"): b"mine"}


def test_two_processes_cannot_share_a_folder():
    with (
        RunFolder(Path("run")).claim(load_config(TINY), False),
        pytest.raises(EcgfedError, match="Another process"),
    ):
        train(TINY, out="run", resume=True)


def test_a_run_that_fails_on_its_data_leaves_no_folder():
    with pytest.raises(EcgfedError, match="2 patient"):
        train(TINY, {"dataset.patients": 2}, out="run")
    assert not Path("run").exists()


class StopAtRoundTwo(Observer):
    def round_started(self, number, *_):
        if number == 2:
            raise KeyboardInterrupt


def test_resume_finds_the_matching_folder(finished, listener):
    for seed in (0, 1):
        with pytest.raises(KeyboardInterrupt):
            train(TINY, {"seed": seed}, observer=StopAtRoundTwo())
    assert model_bytes(train(TINY, resume=True, observer=listener)) == model_bytes(finished)
    assert len(list(Path("runs").iterdir())) == 2 and "after round 1" in listener.notes[0]


class Crash(BaseException):
    pass


def test_resume_after_a_crash_at_every_write_ends_at_the_same_weights(monkeypatch):
    changes = {"rounds": 2, "partitioner.sites": 2, "dataset.patients": 8, "transport": "rsa4096"}
    train(TINY, changes)  # Fills the cache, so that every run below writes the same files.
    replace, writes, crash_at = Path.replace, 0, None

    def counted(source, target):
        nonlocal writes
        writes += 1
        if writes == crash_at:
            raise Crash
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", counted)
    unbroken = train(TINY, changes)
    total = writes
    assert total > 25
    for crash_at in range(1, total + 1):
        writes = 0
        with pytest.raises(Crash):
            train(TINY, changes, out="run")
        resumed = train(TINY, changes, out="run", resume=True)
        assert model_bytes(resumed) == model_bytes(unbroken), crash_at
        assert resumed.metrics["sites"] == unbroken.metrics["sites"]
        assert [row["validation_accuracy"] for row in history(resumed)] == [
            row["validation_accuracy"] for row in history(unbroken)
        ]
        shutil.rmtree("run")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "interrupt"])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_weights(stop):
    run = TINY | {"rounds": 12, "runtime": {"workers": 2}}
    Path("run.toml").write_text(tomli_w.dumps(run))
    command = [Path(sys.executable).with_name("ecgfed"), "run", "run.toml", "--out", "run"]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(command, **options) as process:
        while not Path("run/history.csv").exists() and process.poll() is None:
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        os.killpg(process.pid, stop) if stop == signal.SIGINT else process.kill()
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert len(workers) >= 2 and not Path("run/metrics.json").exists()
    _, alive = psutil.wait_procs(workers, timeout=5)
    assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []
    in_process = {"runtime.workers": 1}
    assert model_bytes(train(run, in_process, out="run", resume=True)) == model_bytes(train(run, in_process))


def test_a_users_own_config_is_not_taken_for_a_run():
    Path("mine").mkdir()
    Path("mine/config.toml").write_text("rounds = 1")
    with pytest.raises(EcgfedError, match="in use"):
        train("mine/config.toml", out="mine", resume=True)
