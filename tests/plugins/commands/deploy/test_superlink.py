"""The SuperLink, its grid and the SuperNode over real TLS, with sites that only echo."""

import shutil
import socket
import ssl
import threading
import time
from base64 import b64encode
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np
import pytest
from flwr.app import Error, Message

from ecgfed_core import EcgfedError
from ecgfed_core.federation.wire import _request, from_records, to_records
from ecgfed_plugins.commands.deploy import network_grid
from ecgfed_plugins.commands.deploy.network_grid import NetworkGrid, Patience
from ecgfed_plugins.commands.deploy.provisioning import own_keys, provision
from ecgfed_plugins.shared.flower import superlink, supernode, transfer
from ecgfed_plugins.shared.flower.superlink import SuperLink
from ecgfed_plugins.shared.flower.supernode import SuperNode
from ecgfed_plugins.shared.keys.kit import CERTIFICATE, NODE_KEY, Kit
from tests.plugins.commands.deploy.relay import Relay


def echo(run_id, message):
    return Message(to_records(run_id.encode() + from_records(message)[::-1]), reply_to=message)


class Network:
    def __init__(self, kits, stack):
        self.kits, self.stack, self.notes, self.patience = kits, stack, [], Patience(1)
        self.kit = Kit.open(kits / "server", of_server=True)
        self.link = SuperLink(self.kit, [], "run")
        self.grid = NetworkGrid(self.link, lambda message: self.patience, self.notes.append)
        stack.enter_context(self.kit.in_use())
        stack.enter_context(self.link.listening(None, self.notes.append))

    def request(self, site, payload):
        return _request(payload, self.link.run.run_id, self.link.nodes[site], "train", 0)

    def node(self, site, answer=echo, kit=None, **options):
        kit = kit or Kit.open(self.kits / site, of_server=False)
        return SuperNode(kit, answer, self.notes.append, **options)

    def join(self, site, answer=echo, **options):
        self.start(node := self.node(site, answer, **options))
        eventually(lambda: self.link.nodes[site] in self.link.online())
        return node

    def start(self, node):
        done = threading.Event()

        def serve():
            try:
                node.serve(done.is_set)
            except EcgfedError as error:
                self.notes.append(str(error))

        (thread := threading.Thread(target=serve, daemon=True)).start()
        self.stack.callback(thread.join)
        self.stack.callback(done.set)

    def ask(self, sites, payload=b"abc", timeout=60):
        messages = [self.request(site, payload) for site in sites]
        replies = {m.metadata.src_node_id: m for m in self.grid.send_and_receive(messages, timeout=timeout)}
        return {site: replies[node] for site in sites if (node := self.link.nodes[site]) in replies}

    def relay(self, **options):
        server = superlink.host_and_port(self.kit.roster.server.address)
        return self.stack.enter_context(closing(Relay(server, **options)))

    def copy_of(self, site):
        return Kit.open(shutil.copytree(self.kits / site, self.kits / "copy"), of_server=False)

    def said(self, words):
        return any(words in note for note in self.notes)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def network(kits, monkeypatch):
    monkeypatch.setattr(superlink, "HOLD_SECONDS", 0.1)
    monkeypatch.setattr(supernode, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(network_grid, "DIALLING_SECONDS", 0.1)
    with ExitStack() as stack:
        yield Network(kits, stack)


def test_a_message_of_many_pieces_crosses_both_ways_and_leaves_nothing_behind(network):
    network.join("a")
    payload = np.random.default_rng(0).bytes(12_000_000)
    assert from_records(network.ask("a", payload)["a"]) == b"run" + payload[::-1]
    assert network.said("a has joined.") and len(network.link._store) == 0


def test_a_reply_cut_off_half_way_is_sent_again_without_redoing_the_work(network):
    worked, failures = [], iter([True])
    node = network.join("a", lambda *arguments: worked.append(1) or echo(*arguments))
    push = node._client.PushObject

    def flaky(call):
        if b"Array" in call.object_content[:20] and next(failures, False):
            raise httpx.ReadTimeout("cut")
        return push(call)

    node._client.PushObject = flaky
    assert from_records(network.ask("a")["a"]) == b"runcba"
    assert worked == [1] and network.said("No connection")


def test_no_time_limit_cuts_off_a_transfer_that_keeps_moving(network, monkeypatch):
    """One piece takes 3 s each way. A call, a silence, a round and a signature's age get 1.5 s each."""
    monkeypatch.setattr(transfer, "SLICE_SECONDS", 0.15)
    monkeypatch.setattr(supernode, "TIMEOUT", 1.5)
    monkeypatch.setattr(superlink, "SILENCE_SECONDS", 1.5)
    monkeypatch.setattr(supernode, "BACKDATING", timedelta(seconds=305 - 1.5))
    monkeypatch.setattr(supernode, "HEARTBEAT_SECONDS", 1e3)
    network.join("a", proxy=network.relay(rate=200_000).url)
    network.patience, payload = Patience(0, awaits_slow=False), np.random.default_rng(0).bytes(600_000)
    assert from_records(network.ask("a", payload, timeout=1.5)["a"]) == b"run" + payload[::-1]
    assert not network.said("No connection") and not network.said("has left")
    assert network.link.boxes[network.link.nodes["a"]].task_seconds() < 1.5


def test_a_link_that_breaks_many_times_in_each_piece_carries_on_where_it_was(network):
    worked, relay = [], network.relay(cut_after=200_000)
    network.join("a", lambda *arguments: worked.append(1) or echo(*arguments), proxy=relay.url)
    payload = np.random.default_rng(0).bytes(600_000)
    assert from_records(network.ask("a", payload)["a"]) == b"run" + payload[::-1]
    assert worked == [1] and network.said("No connection")
    assert max(relay.carried.values()) < 4 * len(payload)


@pytest.mark.parametrize("size", [0, 1, transfer.SMALLEST_SLICE, 5 * transfer.SMALLEST_SLICE, 3_000_001])
def test_slices_add_up_to_their_piece_whichever_calls_or_answers_are_lost(size):
    rng, moving, held = np.random.default_rng(size), transfer.Transfer(), bytearray()
    piece = rng.bytes(size)

    def lose():
        if rng.random() < 0.2:
            raise ConnectionError

    def pull(name):
        _, start, length = transfer.parse_slice(name)
        lose()
        return piece[start : start + length]

    def push(name, content):
        start = transfer.parse_slice(name)[1]
        lose()
        held[start : start + len(content)] = content
        lose()
        return True

    def retried(step, *arguments):
        while True:
            moving.begin("request")
            with suppress(ConnectionError):
                return step(*arguments)

    assert retried(moving.download, ["first", "second"], pull) == {"first": piece, "second": piece}
    retried(moving.upload, "key", piece, push)
    assert held == piece


def test_a_site_that_fetches_its_request_over_and_over_does_not_hold_the_round(network):
    def crash(run_id, message):
        raise LookupError

    network.join("a")
    network.join("b", crash)
    assert list(network.ask("ab", timeout=1.0)) == ["a"]


def test_a_second_copy_of_a_kit_is_turned_away_while_the_first_works_on(network, monkeypatch):
    monkeypatch.setattr(supernode, "HEARTBEAT_SECONDS", 0.05)
    second, refusals = network.node("a", lambda *_: pytest.fail("it got work"), network.copy_of("a")), []

    def work(*arguments):
        try:
            second.serve(lambda: False)
        except EcgfedError as error:
            refusals.append(str(error))
        return echo(*arguments)

    network.join("a", work)
    assert from_records(network.ask("a")["a"]) == b"runcba"
    assert len(refusals) == 1 and "another copy of this kit is running" in refusals[0]
    assert network.said("Refused a second copy of a's kit") and not network.said("has left")


def test_a_killed_site_is_back_at_once_from_its_own_folder(network, monkeypatch):
    monkeypatch.setattr(superlink, "SILENCE_SECONDS", 1e5)
    network.node("a")._activate()
    network.join("a")
    assert from_records(network.ask("a")["a"]) == b"runcba" and not network.said("another process")


def test_a_kit_that_has_moved_takes_over_once_the_old_process_is_silent(network, monkeypatch):
    monkeypatch.setattr(superlink, "SILENCE_SECONDS", 1.5)
    old, moved = network.node("a"), network.node("a", kit=network.copy_of("a"))
    old._activate()
    network.start(moved)
    assert from_records(network.ask("a")["a"]) == b"runcba"
    assert network.said("Waiting to see if that one has stopped") and not network.said("second copy")
    with pytest.raises(EcgfedError, match="another copy of this kit is running"):
        old.serve(lambda: False)
    assert from_records(network.ask("a")["a"]) == b"runcba"


def test_a_round_goes_on_after_its_timeout_and_does_not_wait_for_the_slow_site_again(network):
    working, release = threading.Event(), threading.Event()
    network.join("a")
    network.join("b", lambda *arguments: (working.set() or release.wait()) and echo(*arguments))
    network.stack.callback(release.set)
    network.patience = Patience(1, awaits_slow=False)
    assert list(network.ask("ab", b"1", timeout=0.5)) == ["a"]
    slow_box = network.link.boxes[network.link.nodes["b"]]
    eventually(working.is_set)
    slow_box.busy_since -= 1e6
    assert list(network.ask("ab", b"2", timeout=1e5)) == ["a"]
    release.set()
    network.patience = Patience(2)
    assert {from_records(reply) for reply in network.ask("ab", b"3").values()} == {b"run3"}
    assert slow_box.task_seconds() < 1e5


def test_an_offline_site_is_waited_for_only_by_a_round_that_lacks_its_quorum(network):
    network.join("a")
    assert list(network.ask("ab", timeout=1e5)) == ["a"]
    network.patience = Patience(2)
    threading.Thread(
        target=lambda: eventually(lambda: network.said("Waiting for b")) or network.join("b")
    ).start()
    assert list(network.ask("ab", timeout=0.2)) == ["a", "b"]


def test_a_quorum_that_errors_put_out_of_reach_ends_the_run_with_the_reasons(network):
    network.join("a")
    network.join("b", lambda run_id, message: Message(Error(0, "it is\x1b[2J\n broken"), reply_to=message))
    assert network.ask("ab")["b"].has_error()
    network.patience = Patience(2)
    with pytest.raises(EcgfedError, match=r"\n  b: it is\[2J broken\.$"):
        network.ask("ab")


@pytest.mark.parametrize(
    "path", ["/v1/control/register-node", "/v1/runtime/acquire-task", "/v1/fleet/get-fab", "/docs", "/health"]
)
def test_only_the_fleet_api_is_there_even_for_an_enrolled_site(network, path):
    client = network.node("a")._client._client
    with client:
        assert (
            client.post(f"https://{network.kit.roster.server.address}{path}", content=b"x").status_code == 404
        )
    assert network.said(f"{path} is not part of the fleet API")


def test_a_sites_public_key_alone_opens_nothing(network):
    roster = network.kit.roster
    headers = {
        supernode.FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(roster.sites["a"].node.encode()).decode(),
        "content-type": "application/protobuf",
    }
    tls = ssl.create_default_context(cadata=roster.server.certificate)
    with httpx.Client(verify=tls, trust_env=False, base_url=f"https://{roster.server.address}") as client:
        assert client.post("/v1/fleet/activate-node", headers=headers, content=b"").status_code == 401
        assert client.post("/v1/fleet/pull-messages", headers=headers, content=iter([b""])).status_code == 413
    assert network.said("the signature or clock of 'a' is wrong") and network.link.online() == set()


def test_an_unknown_site_is_refused(network, tmp_path):
    own_keys("e", tmp_path / "e")
    with pytest.raises(EcgfedError, match="refused site 'e': it is unknown or revoked"):
        network.node("e", kit=Kit(tmp_path / "e", "e", network.kit.roster)).serve(lambda: False)
    assert network.said("its key is that of no enrolled site")


def test_revoking_a_site_shuts_it_out_of_the_running_server(network):
    network.join("a")
    provision(network.kits, revoke=["a"])
    eventually(lambda: network.said("refused site 'a': it is unknown or revoked"))
    assert network.said("site 'a' is revoked")


def test_a_server_with_another_certificate_is_refused(network, tmp_path):
    other = provision(tmp_path / "other", network.kit.roster.server.address, ["z"])
    kit = Kit.open(network.kits / "a", of_server=False)
    with pytest.raises(EcgfedError, match="its certificate is not the one pinned"):
        network.node("a", kit=replace(kit, roster=other)).serve(lambda: False)


def test_a_clock_may_be_two_minutes_off_either_way_and_more_is_named(network, monkeypatch):
    usual = supernode.BACKDATING
    for site, seconds in (("a", -120), ("b", 120)):
        monkeypatch.setattr(supernode, "BACKDATING", usual + timedelta(seconds=seconds))
        network.node(site)._activate()
    assert len(network.link.online()) == 2
    monkeypatch.setattr(supernode, "BACKDATING", usual - timedelta(minutes=3))
    with pytest.raises(EcgfedError, match="Set the clock"):
        network.node("c").serve(lambda: False)


def test_a_run_with_an_app_bundle_is_refused_unseen(network):
    run = network.link._state.run_ids[network.link.run.run_id].run
    run.fab_id, run.fab_hash = "someone/code", "0" * 64
    network.join("a", lambda *arguments: pytest.fail("the message was looked at"))
    with pytest.raises(EcgfedError, match="a: it runs only the code installed there"):
        network.ask("a")
    assert network.said("Refused a run that comes with an app bundle (someone/code)")


def test_a_site_cannot_answer_for_another(network):
    def pose(run_id, message):
        reply = echo(run_id, message)
        reply.metadata.__dict__["_src_node_id"] = network.link.nodes["b"]
        return reply

    network.join("a", pose)
    network.patience = Patience(0)
    network.link.post(network.link.nodes["a"], network.request("a", b""))
    eventually(lambda: network.said("400 Bad Request"))
    assert not any(box.reply for box in network.link.boxes.values())


def test_a_site_follows_no_redirect_and_no_proxy_that_it_was_not_given(kits, monkeypatch):
    kit = Kit.open(kits / "server", of_server=True)
    elsewhere = socket.create_server(("127.0.0.1", 0))
    url, asked = f"http://127.0.0.1:{elsewhere.getsockname()[1]}", []

    class Redirect(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(307)
            self.send_header("location", url)
            self.send_header("content-length", "0")
            self.end_headers()

    monkeypatch.setenv("HTTPS_PROXY", url)
    monkeypatch.setattr(supernode, "RETRY_SECONDS", 0.01)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with (
        kit.in_use(),
        elsewhere,
        HTTPServer(superlink.host_and_port(kit.roster.server.address), Redirect) as server,
    ):
        tls.load_cert_chain(kit.keys / CERTIFICATE, kit.keys / NODE_KEY)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request).start()
        SuperNode(Kit.open(kits / "a", of_server=False), echo, print).serve(lambda: bool(asked))
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_a_site_dials_through_the_proxy_that_it_is_given(network):
    network.join("a", proxy=(relay := network.relay()).url)
    assert from_records(network.ask("a")["a"]) == b"runcba"
    assert relay.targets == {network.kit.roster.server.address}


def test_a_port_in_use_is_named(network):
    with pytest.raises(EcgfedError, match="Cannot listen on port"), network.link.listening(None, print):
        pass
