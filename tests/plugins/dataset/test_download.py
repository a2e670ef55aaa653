import hashlib
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from ecgfed_core import EcgfedError
from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset import download, physionet
from ecgfed_plugins.dataset.physionet import CHECKSUMS, CONNECTIONS, Project

SMALL = [f"{number}.hea" for number in range(40)]
FILES = {name: name.encode() for name in SMALL} | {"big.dat": np.random.default_rng(0).bytes(400_000)}
FILES[CHECKSUMS] = "".join(f"{hashlib.sha256(FILES[name]).hexdigest()} {name}\n" for name in FILES).encode()
CUT = 40_000


class Handler(BaseHTTPRequestHandler):
    """Answers each request for a file with the next of its `faults`, and soundly once they are used up."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def setup(self):
        super().setup()
        self.server.state.connections.append(self.client_address)

    def do_GET(self):
        state, name = self.server.state, self.path.lstrip("/")
        state.asked[name] += 1
        fault = state.faults[name].pop(0) if state.faults[name] else None
        status, headers, body = 200, {}, FILES[name]
        if isinstance(fault, int):
            status, headers, body = fault, state.error_headers, b"Not now."
        elif state.ranges and (wanted := self.headers["Range"]):
            start = int(wanted.removeprefix("bytes=").rstrip("-"))
            headers = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
            status, body = 206, body[start:]
        self.close_connection = fault in ("hang up", "cut", "cut unseen", "stall")
        if fault == "hang up":
            return
        self.send_response(status)
        for header in (headers | ({} if fault == "cut unseen" else {"Content-Length": len(body)})).items():
            self.send_header(*header)
        self.end_headers()
        body = body[: min(CUT, len(body) - 1)] if self.close_connection else body
        state.sent[name] += len(body)
        self.wfile.write(body[::-1] if fault == "garbled" else body)
        if fault == "stall":
            self.rfile.read(1)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    state = SimpleNamespace(connections=[], asked=Counter(), sent=Counter(), faults=defaultdict(list))
    state.ranges, state.error_headers, state.folder = True, {}, tmp_path / "copy"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.state, url = state, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.fetch = lambda *names: Project(url, state.folder).download(names, Observer())
        state.kept = lambda: {path.name: path.read_bytes() for path in state.folder.iterdir()}
        yield state
        server.shutdown()
        download.SESSION.close()


@pytest.fixture
def waits(monkeypatch):
    """The seconds that would have been waited."""
    seconds = []

    class Instant(threading.Event):
        def wait(self, timeout=None):
            seconds.append(timeout)

    monkeypatch.setattr(physionet, "Event", Instant)
    monkeypatch.setattr(download, "RETRY", download.RETRY.new(backoff_factor=0.5, backoff_jitter=0))
    return seconds


def test_files_share_a_few_connections_over_several_calls_and_despite_errors(mirror, waits):
    mirror.faults |= {name: [503] for name in (CHECKSUMS, *SMALL)}
    for start in range(0, len(SMALL), 8):
        mirror.fetch(*SMALL[start : start + 8])
    assert mirror.kept() == {name: FILES[name] for name in (CHECKSUMS, *SMALL)}
    assert mirror.asked.total() == 82 and len(mirror.connections) <= CONNECTIONS


@pytest.mark.parametrize("fault", [429, 500, 502, 503, 504, "hang up", "cut", "cut unseen", "garbled"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_fault_that_passes_costs_no_file(mirror, waits, fault, ranges):
    mirror.faults["big.dat"], mirror.ranges = [fault, fault], ranges
    mirror.fetch("big.dat")
    assert mirror.kept()["big.dat"] == FILES["big.dat"] and mirror.asked["big.dat"] == 3


def test_a_body_that_stalls_is_continued_and_so_is_the_list_of_checksums(mirror, waits, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", (10, 0.5))
    mirror.faults |= {"big.dat": ["stall"], CHECKSUMS: ["cut"]}
    mirror.fetch("big.dat")
    assert mirror.kept() == {name: FILES[name] for name in (CHECKSUMS, "big.dat")}


def test_a_link_that_always_drops_still_brings_a_file_piece_by_piece(mirror, waits):
    mirror.faults["big.dat"] = ["cut"] * 10
    mirror.fetch("big.dat")
    assert mirror.kept()["big.dat"] == FILES["big.dat"] and mirror.sent["big.dat"] < 1.25 * 400_000


def test_a_server_that_refuses_the_range_is_asked_for_the_whole(mirror, waits):
    mirror.faults["big.dat"] = ["cut", 416]
    mirror.fetch("big.dat")
    assert mirror.kept()["big.dat"] == FILES["big.dat"]


@pytest.mark.parametrize(
    ("fault", "complaint", "expected"),
    [
        (503, "HTTP 503, in 9 tries", [0, 1, 2, 4, 8, 16, 30, 30]),
        ("cut", "the connection failed, in 6 tries", [0, 1, 2, 4, 8]),
        ("garbled", "it arrived with the wrong checksum", [0, 1]),
        (404, "HTTP 404. ", []),
    ],
)
def test_waits_double_and_a_lasting_fault_is_named(mirror, waits, fault, complaint, expected):
    mirror.fetch("0.hea")
    mirror.faults["big.dat"], mirror.ranges = [fault] * 99, False
    with pytest.raises(EcgfedError, match=f"Could not download big.dat: {complaint}"):
        mirror.fetch("0.hea", "big.dat")
    assert waits == expected and mirror.kept().keys() == {CHECKSUMS, "0.hea"}


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("86400", 300), ("soon", 0)])
def test_the_wait_that_a_server_asks_for_is_kept_within_reason(mirror, waits, header, seconds):
    mirror.faults["0.hea"], mirror.error_headers = [429], {"Retry-After": header}
    mirror.fetch("0.hea")
    assert waits == [seconds]


def test_a_failure_does_not_wait_for_the_other_files_retries(mirror):
    mirror.faults |= {"0.hea": [503], "1.hea": ["hang up", 404]}
    mirror.error_headers, start = {"Retry-After": "60"}, time.monotonic()
    with pytest.raises(EcgfedError, match=r"1\.hea: HTTP 404"):
        mirror.fetch("0.hea", "1.hea")
    assert time.monotonic() - start < 30
