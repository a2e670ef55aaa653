"""Whole runs whose sites are threads, so that a fault can strike at an exact message."""

import shutil
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.parties import CLASSES, LEADS
from ecgfed_core import Catalog, EcgfedError, RunFolder
from ecgfed_core.federation.server import Server
from ecgfed_plugins.commands.deploy import handshake, network_grid, protocol
from ecgfed_plugins.commands.deploy.hospital import Hospital
from ecgfed_plugins.commands.deploy.ledger import Ledger
from ecgfed_plugins.commands.deploy.log import Log
from ecgfed_plugins.commands.deploy.provisioning import provision
from ecgfed_plugins.commands.deploy.serving import run_server
from ecgfed_plugins.shared.flower import superlink, supernode
from ecgfed_plugins.shared.keys.kit import Kit
from tests.support import history

RUN = {
    "rounds": 5,
    "report": False,
    "classes": CLASSES,
    "leads": LEADS,
    "model": {"name": "compact", "width": 4, "hidden": 4},
    "runtime": {"name": "network", "sites": list("abc")},
}


class PowerCut(BaseException):
    pass


@pytest.fixture
def start_sites(kits, exports, monkeypatch):
    monkeypatch.setattr(superlink, "HOLD_SECONDS", 0.1)
    monkeypatch.setattr(supernode, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(network_grid, "DIALLING_SECONDS", 1.0)
    monkeypatch.setattr(Catalog, "run_finished", lambda catalog, job: None)
    # PyTorch's random state and thread count belong to the process.
    done, one_at_a_time = threading.Event(), threading.Lock()

    def start(names, dies_at=None, exports=exports):
        hospitals = {}
        for name in names:
            kit = Kit.open(kits / name, of_server=False)
            stack.enter_context(kit.in_use())
            hospitals[name] = hospital = Hospital(kit, str(exports / name), {}, Catalog(), Log(kit.folder))

            def answer(run_id, message, hospital=hospital):
                if (message.metadata.message_type, message.metadata.group_id) == dies_at:
                    raise PowerCut
                with one_at_a_time:
                    return hospital.answer(run_id, message)

            def serve(node):
                with suppress(PowerCut, EcgfedError):
                    node.serve(done.is_set)

            (thread := threading.Thread(target=serve, args=[supernode.SuperNode(kit, answer, print)])).start()
            stack.callback(thread.join)
            stack.callback(done.set)
        return hospitals

    with ExitStack() as stack:
        yield start


def charges(kits, site):
    return len(Ledger.load(kits / site / "ledger.json").charges)


def test_an_error_at_the_start_costs_the_other_sites_no_second_run(kits, start_sites):
    start_sites("abc")
    (kits / "c" / "ledger.json").mkdir()
    with pytest.raises(EcgfedError, match="c: it failed, and its own log says why"):
        run_server(kits / "server", RUN)
    (kits / "c" / "ledger.json").rmdir()
    assert list(run_server(kits / "server", RUN).metrics["sites"]) == list("abc")
    assert [charges(kits, site) for site in "abc"] == [1, 1, 1]


@pytest.mark.parametrize(("other", "stated"), [("AF", False), ("V", True)])
def test_sites_whose_records_are_labelled_like_beats_train(
    kits, exports, start_sites, tmp_path, other, stated
):
    for old, new in zip(CLASSES, ("N", other), strict=True):
        shutil.copytree(exports / "a" / old, tmp_path / "data" / "a" / new)
    start_sites("a", exports=tmp_path / "data")
    settings = {"classes": ["N", other], "rounds": 1, "report": False, "runtime.sites": ["a"]}
    if stated:
        with pytest.raises(EcgfedError, match="a: its labels are of records"):
            run_server(kits / "server", "quickstart", overrides=settings)
        assert "--set dataset.per=record" in (kits / "server" / "log.txt").read_text()
        assert not (kits / "a" / "ledger.json").exists()
        settings["dataset.per"] = "record"
    assert run_server(kits / "server", "quickstart", overrides=settings).metrics["test"]["unit"] == "record"


def test_a_site_that_consents_and_goes_is_left_out_after_the_timeout(kits, start_sites, monkeypatch):
    # On a busy machine, another site could miss the invitation, and the run would wait for c for ever.
    ask = handshake._ask
    monkeypatch.setattr(handshake, "_ask", lambda fleet, *rest: ask(replace(fleet, timeout=600.0), *rest))
    start_sites("ab")
    start_sites("c", dies_at=("query", "0"))
    metrics = run_server(kits / "server", RUN, overrides={"runtime.timeout": 4.0}).metrics
    assert list(metrics["sites"]) == ["a", "b"] and "The run began without c" in " ".join(metrics["notes"])


def test_an_absent_sites_backlog_is_not_sent_and_a_revoked_one_does_not_block_a_restart(
    kits, start_sites, monkeypatch
):
    start_sites("ab")
    start_sites("c", dies_at=("train", "2"))
    play = Server._round

    def until_round_5(server, number):
        if number == 5:
            raise KeyboardInterrupt
        play(server, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Server, "_round", until_round_5)
        run_server(kits / "server", RUN)
    provision(kits, revoke=["c"])
    rows = history(run_server(kits / "server", RUN), "c")
    assert [row["status"] for row in rows] == ["trained", *["missed"] * 4]
    assert rows[3]["bytes_down"] == rows[4]["bytes_down"] == "0"


def test_a_server_stopped_while_sending_sites_off_finishes_without_them(kits, start_sites, monkeypatch):
    start_sites("abc", dies_at=(protocol.LEAVE, "0"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("ecgfed_core.api.metrics_of_run", lambda *arguments: 1 / 0)
        run_server(kits / "server", RUN)
    assert all(site["test"] for site in run_server(kits / "server", RUN).metrics["sites"].values())


def test_sites_share_their_noise_and_the_server_gets_noised_figures(kits, exports, start_sites, tmp_path):
    for name in "abcd":
        shutil.copytree(exports / name.replace("d", "a"), tmp_path / "data" / name)
        policy = kits / name / "policy.toml"
        terms = policy.read_text().replace("shared_noise = false", "shared_noise = true")
        policy.write_text(terms.replace("epsilon = 8.0", "epsilon = 20.0"))
    start_sites("abcd", exports=tmp_path / "data")
    run = RUN | {"rounds": 2, "average_last": 1.0, "freeze": True}
    settings = {
        "privacy": {"name": "opacus", "epsilon": 20.0, "noise": "shared"},
        "runtime.sites": list("abcd"),
        "suspension.enabled": True,
    }
    result = run_server(kits / "server", run, overrides=settings)
    metrics, folders = result.metrics, [next((kits / name / "runs").iterdir()) for name in "abcd"]
    assert [row["status"] for row in history(result, "all")] == ["combined"] * 2
    assert "the quorum is 3" in (kits / "server" / "log.txt").read_text()
    assert [note for note in metrics["notes"] if "suspend" in note] == [
        "A deployed private run suspends nobody, since no site's health leaves it."
    ]
    own = [RunFolder(folder).read_metrics() for folder in folders]
    assert {each["traffic"]["weights"] for each in own} == {metrics["traffic"]["weights"]}
    exact = np.sum([each["test"]["confusion"] for each in own], 0)
    test = metrics["test"]
    assert 0 < abs(test["accuracy"] - exact.trace() / exact.sum()) < 5 * test["noise"]["accuracy"] < 0.25


def test_real_sites_train_alone_and_are_left_out_in_turn_if_their_policies_allow(
    kits, start_sites, monkeypatch
):
    for name in "ab":
        policy = kits / name / "policy.toml"
        policy.write_text(policy.read_text().replace("test_all_patients = false", "test_all_patients = true"))
    sites, hung_up = start_sites("ab"), []
    asked = RUN | {"rounds": 1, "baselines": True, "external_test": True}

    def begin(server, begin=Server._begin):
        hung_up.extend(site.is_done(stay=False) for site in sites.values())
        return begin(server)

    monkeypatch.setattr(Server, "_begin", begin)
    result = run_server(kits / "server", asked, overrides={"runtime.sites": ["a", "b"]})
    assert hung_up and not any(hung_up) and not (result.folder / "sites").exists()
    for name in "ab":
        own = sites[name].finished
        assert sites[name].is_done(stay=False) and own.folder.name == RunFolder(result.folder).run_id
        alone = RunFolder(own.folder / "sites" / name / "alone").read_metrics()["test"]
        entry = result.metrics["joining"][name]
        assert entry == own.metrics["joining"][name] and entry["patients"] == 10
        assert entry["difference"] == pytest.approx(
            own.metrics["test"][entry["score"]] - alone[entry["score"]]
        )
        assert np.sum(result.metrics["external"][name]["test"]["confusion"]) == 50
