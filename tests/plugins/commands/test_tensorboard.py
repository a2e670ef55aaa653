import sys
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ecgfed_core import hookimpl
from tests.support import TINY, history, train, train_and_stop

RUN = TINY | {"rounds": 4, "tensorboard": True}
TAGS = {
    "train_loss": "train_loss",
    "skill": "skill",
    "validation/accuracy": "validation_accuracy",
    "bytes/up": "bytes_up",
    "epsilon per patient": "epsilon",
}


def check_events(folder):
    """TensorBoard's own reader finds each number of history.csv once, and in order."""
    rows = history(SimpleNamespace(folder=folder))
    assert {path.name for path in (folder / "tensorboard").iterdir()} == {row["site"] for row in rows}
    for site in {row["site"] for row in rows}:
        events = EventAccumulator(str(folder / "tensorboard" / site), purge_orphaned_data=False).Reload()
        for tag, column in TAGS.items():
            own = [row for row in rows if row["site"] == site and row[column]]
            found = events.Scalars(tag) if tag in events.Tags()["scalars"] else []
            assert [event.step for event in found] == [int(row["round"]) for row in own], (site, tag)
            assert [event.value for event in found] == pytest.approx(
                [float(row[column]) for row in own], 1e-5
            )
        assert len(events.Scalars("bytes/up")) == RUN["rounds"]


def test_events_hold_the_history_and_epsilon_with_its_unit():
    result = train(RUN, {"privacy": "opacus", "model": "spectral_mlp"})
    assert any(row["epsilon"] for row in history(result))
    check_events(result.folder)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_resumed_run_has_every_round_once(tmp_path, from_the_start):
    train_and_stop(RUN, {"tensorboard": from_the_start}, 3, tmp_path / "run")
    assert (tmp_path / "run" / "tensorboard").exists() == from_the_start
    check_events(train(RUN, out=tmp_path / "run", resume=True).folder)


def test_each_fold_has_its_own_events():
    result = train(RUN, {"split.folds": 2})
    for fold in "01":
        check_events(result.folder / "folds" / fold)


def test_a_missing_extra_is_said_once_and_before_any_work(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    code, said = cli("run", "quickstart", "--set", "tensorboard=true", "--out", tmp_path / "run")
    assert code == 1 and said.count("needs the 'tensorboard' extra") == 1 and not (tmp_path / "run").exists()


def test_round_finished_gives_each_rounds_rows_whatever_other_plugins_do(listener):
    seen = []
    broken = SimpleNamespace(round_finished=hookimpl(lambda number: 1 / 0))
    sound = SimpleNamespace(
        round_finished=hookimpl(lambda number, rows: seen.extend((number, r) for r in rows))
    )
    result = train(TINY, plugins=[broken, sound], observer=listener)
    assert [(number, row["site"], row["validation_accuracy"]) for number, row in seen] == [
        (int(row["round"]), row["site"], pytest.approx(float(row["validation_accuracy"]), 1e-5))
        for row in history(result)
    ]
    assert sum("ZeroDivisionError" in note for note in listener.notes) == 1
