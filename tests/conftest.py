import os
from functools import cache
from itertools import cycle
from pathlib import Path

import pytest
import torch
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import settings

from ecgfed_core.cli import main
from ecgfed_core.observer import Observer
from tests.support import TINY, train

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

if os.environ.get("ECGFED_DATA"):
    os.environ["ECGFED_DATA"] = str(Path(os.environ["ECGFED_DATA"]).resolve())


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no worker is left alone with it at the end."""
    items.sort(key=lambda item: item.path.name != "test_released.py")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ECGFED_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _recycled_rsa_keys():
    """Finding primes would take most of the suite's time. No two parties of a run get the same key."""
    generate, numbers = rsa.generate_private_key, cycle(range(8))
    make = cache(lambda number, *arguments: generate(*arguments))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rsa, "generate_private_key", lambda *arguments: make(next(numbers), *arguments))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """No test cuts the power. Those that check what is synced put their own function in its place."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("ECGFED_DATA") or "absent")
    if not (folder / "mitdb").is_dir():
        pytest.skip("ECGFED_DATA does not hold the public datasets")
    return folder


@pytest.fixture(scope="session")
def cases(real_data):
    """Inputs that once failed, many cut from the public data, and so kept beside it."""
    if not (folder := real_data.parent / "cases").is_dir():
        pytest.skip("there is no folder of cases beside ECGFED_DATA")
    return folder


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A finished small run, to be read and not changed."""
    return train(TINY, out=tmp_path_factory.mktemp("finished"))


@pytest.fixture
def cli(capsys):
    """Run the command in this process, for its exit code and everything it printed."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, "".join(reversed(capsys.readouterr()))

    return call


@pytest.fixture
def listener():
    class Listener(Observer):
        def __init__(self):
            self.notes, self.steps = [], []

        def note(self, text):
            self.notes.append(text)

        def progress(self, task, done, total):
            self.steps.append((task, done, total))

    return Listener()
