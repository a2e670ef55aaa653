import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import requests

from ecgfed_core.data.leads import STANDARD_LEADS
from ecgfed_plugins.dataset import download


@pytest.fixture
def physionet(tmp_path, monkeypatch):
    """A loopback stand-in for PhysioNet, and an empty data folder. The file named `cut` arrives in part."""
    state = SimpleNamespace(root=tmp_path / "served", home=tmp_path / "data", requests=[], cut=None)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def copyfile(self, source, output):
            state.requests.append(name := self.path.rpartition("/")[2])
            output.write(source.read(100 if name == state.cut else -1))

    def publish(folder):
        (folder / "SHA256SUMS.txt").write_text(
            "".join(
                f"{hashlib.sha256(path.read_bytes()).hexdigest()} {path.relative_to(folder).as_posix()}\n"
                for path in folder.rglob("*.*")
            )
        )

    monkeypatch.setenv("ECGFED_DATA", str(state.home))
    monkeypatch.setattr(download, "RETRY", download.RETRY.new(backoff_factor=0, backoff_jitter=0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=state.root)) as state.server:
        threading.Thread(target=state.server.serve_forever, args=(0.01,), daemon=True).start()
        state.url, state.publish = f"http://127.0.0.1:{state.server.server_port}", publish
        yield state
        state.server.shutdown()


@pytest.fixture
def local_data(real_data, monkeypatch):
    """The real datasets, where any download fails the test."""
    monkeypatch.setattr(
        requests.Session, "request", lambda self, method, url, **_: pytest.fail(f"{url} was asked for")
    )
    return real_data


@pytest.fixture
def recognised_by(real_data):
    """Which of the downloadable datasets' folders a plugin takes for its own."""
    names = ("mitdb", "brugada-huca", "ptb-xl", "ecg-arrhythmia")
    return lambda plugin: [name for name in names if plugin.options_for(real_data / name)]


@pytest.fixture
def write_record():
    """Write a made-up twelve-lead WFDB record, and return its (leads, samples) millivolts."""

    def write(stem, rate=100, comments=()):
        stem.parent.mkdir(parents=True, exist_ok=True)
        signal = np.random.default_rng(list(stem.name.encode())).integers(-900, 900, (rate, 12))
        lines = [f"{stem.name}.dat 16 1000/mV 16 0 0 0 0 {lead}" for lead in STANDARD_LEADS]
        stem.with_suffix(".hea").write_text(
            "\n".join([f"{stem.name} 12 {rate} {rate}", *lines, *comments, ""])
        )
        stem.with_suffix(".dat").write_bytes(signal.astype("<i2").tobytes())
        return signal.T / 1000

    return write
