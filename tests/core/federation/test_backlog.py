from pathlib import Path

import pytest

from benchmarks import faults
from ecgfed_core import EcgfedError
from ecgfed_core.contracts import PLAINTEXT_UPDATES, Codec, Transport
from ecgfed_core.federation import link
from ecgfed_core.federation.link import ClearCodec
from ecgfed_core.federation.site import Site
from ecgfed_core.observer import Observer
from ecgfed_core.storage import load_arrays
from tests.support import TINY, history, hooks_for, model_bytes, stored_weights, train

RUN = TINY | {
    "rounds": 8,
    "dataset": {"name": "simulated", "patients": 16, "seconds": 15},
    "partitioner": {"name": "iid", "sites": 4},
    "aggregator": "fedadam",
}


def away(first, last):
    return {"runtime": {"name": "faulty", "fault": "away", "first": first, "last": last, "workers": 1}}


class Watcher(Observer):
    """Looks into the server's folder before each round."""

    def __init__(self):
        self.most_files, self.leaked, self.snapshots = 0, False, 0

    def round_started(self, number, *_):
        files = list(Path("run/server/changes").iterdir())
        self.most_files = max(self.most_files, len(files))
        for snapshot in (file for file in files if file.suffix == ".snapshot"):
            model = stored_weights(Path("run/sites/site-0/global.safetensors"))
            self.leaked |= model[:4].tobytes() in snapshot.read_bytes()
            self.snapshots += 1


def assert_all_sites_agree(result):
    homes = sorted((result.folder / "sites").iterdir())
    assert {(home / "model.safetensors").read_bytes() for home in homes} == {model_bytes(result)}
    states = [load_arrays(home / "global.safetensors") for home in homes]
    for arrays, notes in states:
        assert notes == states[0][1] and arrays.keys() == {"weights", "mean", "square", "steps"}
        assert all((array == states[0][0][name]).all() for name, array in arrays.items())
    assert list((result.folder / "server/changes").iterdir()) == []


@pytest.mark.parametrize("transport", ["plain", "tenseal"])
@pytest.mark.parametrize(("first", "last"), [(1, 7), (2, 6), (3, 4)])
def test_a_long_absence_costs_no_more_than_a_short_one(transport, first, last):
    watcher, changes = Watcher(), away(first, last) | {"transport": transport}
    result = train(RUN, changes, out="run", plugins=[faults], observer=watcher)
    assert_all_sites_agree(result)
    assert history(result, "site-1")[-1]["status"] == "trained"
    one_change = int(history(result, "site-0")[-1]["bytes_down"])
    assert max(int(row["bytes_down"]) for row in history(result, "site-1")) < 3.1 * one_change
    assert watcher.most_files <= 4 and not watcher.leaked
    assert bool(watcher.snapshots) == (transport == "tenseal")


@pytest.mark.parametrize("transport", ["plain", "tenseal"])
def test_a_site_that_returns_after_the_end_gets_the_same_model(transport):
    result = train(RUN, away(2, 99) | {"transport": transport}, out="run", plugins=[faults])
    model = model_bytes(result)
    assert result.metrics["sites"]["site-1"]["test"] is None
    assert len(list(Path("run/server/changes").iterdir())) <= 3
    result = train(Path("run"), {"runtime.last": 0}, resume=True, plugins=[faults])
    assert_all_sites_agree(result)
    assert model_bytes(result) == model and result.metrics["sites"]["site-1"]["test"]


def test_another_site_hands_over_when_the_first_one_asked_does_not(monkeypatch):
    honest, watcher = Site._report, Watcher()

    def report(site, *arguments):
        sound = honest(site, *arguments)
        return sound.model_copy(update={"snapshot": None}) if site.name == "site-0" else sound

    monkeypatch.setattr(Site, "_report", report)
    changes = away(1, 8) | {"transport": "tenseal"}
    assert_all_sites_agree(train(RUN, changes, out="run", plugins=[faults], observer=watcher))
    assert watcher.most_files <= 5


class Minimal(Codec):
    """Has only the methods that a codec must have."""

    encode, accepts, add, decode = ClearCodec.encode, ClearCodec.accepts, ClearCodec.add, ClearCodec.decode


class Hiding(Transport):
    name = "hiding"

    def rules_out(self):
        return {PLAINTEXT_UPDATES}

    def codec(self, party, keys):
        return Minimal()


def test_under_a_codec_that_cannot_seal_one_no_snapshot_reaches_the_server_and_a_site_still_catches_up():
    watcher, plugins = Watcher(), [faults, *hooks_for(Hiding)]
    changes = away(1, 6) | {"transport": "hiding"}
    assert_all_sites_agree(train(RUN, changes, out="run", plugins=plugins, observer=watcher))
    assert not watcher.snapshots


def test_a_message_too_large_to_seal_is_an_error(monkeypatch):
    monkeypatch.setattr(link, "LARGEST_MESSAGE", 2000)
    with pytest.raises(EcgfedError, match=r"too large to seal.*smaller model"):
        train(RUN, {"transport": "rsa4096"})
