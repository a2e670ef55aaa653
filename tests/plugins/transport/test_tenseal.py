import gc
from pathlib import Path

import numpy as np
import pytest
import tenseal
import tenseal.sealapi as seal
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import faults
from ecgfed_core import EcgfedError, load_config, load_model
from ecgfed_core.contracts import SERVER
from ecgfed_core.federation.changelog import ChangeLog
from ecgfed_core.federation.server import Server
from ecgfed_core.learning.weights import read_weights
from ecgfed_core.testing import TransportSuite
from ecgfed_plugins.transport.homomorphic import CONTEXT, DEGREE, MODULUS_BITS
from ecgfed_plugins.transport.tenseal import Tenseal
from tests.support import TINY, history, model_bytes, train

ENCRYPTED = TINY | {"transport": ["tenseal", "rsa4096"]}


class Checks(TransportSuite):
    def test_the_servers_context_has_no_key(self, keys):
        server, site = (self.plugin.codec(party, keys[party]) for party in (SERVER, "a"))
        assert site.context.has_secret_key() and not server.context.has_secret_key()
        with pytest.raises(ValueError, match="secret_key"):
            server.decode(site.encode(np.ones(3, np.float32), 1), 3)

    def test_another_key_is_noticed(self, keys, tmp_path):
        self.plugin.provision({"stranger": tmp_path})
        encoded = self.plugin.codec("a", keys["a"]).encode(np.ones(3, np.float32), 1)
        with pytest.raises(EcgfedError, match="does not decrypt"):
            self.plugin.codec("stranger", tmp_path).decode(encoded, 3)

    @pytest.mark.parametrize("value", [16.001, -1e9, np.nan])
    def test_overflow_is_an_error(self, keys, value):
        with pytest.raises(EcgfedError, match=r"transport\.bound"):
            self.plugin.codec("a", keys["a"]).encode(np.array([0, value], np.float32), 0.01)

    def test_a_sum_of_two_is_refused(self, keys):
        encoded = self.plugin.codec("a", keys["a"]).encode(np.ones(3, np.float32), 0.5)
        with pytest.raises(EcgfedError, match="fewer than 3"):
            self.plugin.codec(SERVER, keys[SERVER]).add([encoded] * 2)


class TestCkks(Checks):
    plugin = Tenseal(scheme="ckks")


class TestBfv(Checks):
    plugin = Tenseal()

    def test_the_most_sites_at_the_bound_do_not_wrap(self, keys):
        codec = self.plugin.codec("a", keys["a"])
        update = 16 * np.random.default_rng(0).choice([-1, 1], codec.values_per_part).astype(np.float32)
        total = codec.add([codec.encode(update, 1 / 1000) for _ in range(1000)])
        np.testing.assert_allclose(codec.decode(total, len(update)), update, atol=2e-3)

    @given(seed=st.integers(0, 99), size=st.integers(1, 20_000), scale=st.sampled_from([1e-4, 1, 16]))
    def test_any_sum_is_right_to_the_fixed_point_step(self, keys, seed, size, scale):
        rng, codec = np.random.default_rng(seed), self.plugin.codec("a", keys["a"])
        updates, shares = rng.uniform(-scale, scale, (4, size)).astype(np.float32), rng.dirichlet([1] * 4)
        total = codec.decode(codec.add(list(map(codec.encode, updates, shares))), size)
        np.testing.assert_allclose(total, shares @ updates, atol=1e-5)


def test_the_parameters_give_128_bit_security():
    assert sum(MODULUS_BITS) <= seal.CoeffModulus.MaxBitCount(DEGREE, seal.SEC_LEVEL_TYPE.TC128)


def weights_of(result):
    return read_weights(load_model(result.folder, plugins=[faults]).network)


@pytest.mark.parametrize("scheme", ["bfv", "ckks"])
def test_a_round_gives_the_plain_model(scheme):
    encrypted, plain = train(ENCRYPTED, {"transport.scheme": scheme, "rounds": 1}), train(TINY, {"rounds": 1})
    np.testing.assert_allclose(weights_of(encrypted), weights_of(plain), atol=1e-5)


def reachable(root):
    """The objects that `root` holds, short of classes, code and the grid, behind which are the sites."""
    seen, waiting = {}, [root]
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and not callable(item) and item is not root.fleet.grid:
            seen[id(item)] = item
            waiting += gc.get_referents(item)
    return seen.values()


def test_nothing_at_the_server_can_decrypt_or_holds_the_model(monkeypatch):
    servers, finish = [], Server._finish
    monkeypatch.setattr(Server, "_finish", lambda server: servers.append(server) or finish(server))
    monkeypatch.setattr(ChangeLog, "drop_through", lambda *_: None)
    result = train(ENCRYPTED)
    held = list(reachable(servers[0]))
    contexts = [item for item in held if isinstance(item, tenseal.Context)]
    assert contexts and not any(context.has_secret_key() for context in contexts)
    assert not any(isinstance(item, np.ndarray | bytes) and len(item) > 1000 for item in held)

    folder = result.folder / "server"
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert {name for name in files if not name.endswith(".pem")} == {
        *(f"changes/{number}.change" for number in range(4)),
        *("checkpoint.json", "summary.json", "keys/complete", f"keys/{CONTEXT}"),
    }
    assert (
        len(files[f"keys/{CONTEXT}"])
        < 1000
        < len((result.folder / "sites/site-0/keys" / CONTEXT).read_bytes())
    )
    assert not any(weights_of(result)[:4].tobytes() in content for content in files.values())
    for change in servers[0].log.between(0, 4):
        with pytest.raises(ValueError, match="secret_key"):
            Tenseal().codec(SERVER, folder / "keys").decode(change.payload, 10)


def test_it_composes_with_partial_participation_and_a_site_that_drops_out():
    away = {"name": "faulty", "fault": "away", "first": 2, "last": 3, "workers": 1}
    changes = {"partitioner.sites": 5, "aggregator.fraction": 0.8, "rounds": 4, "runtime": away}
    steady = {"train.optimizer": "sgd"}  # Adam would blow rounding errors up to whole steps.
    encrypted, plain = (train(run, changes | steady, plugins=[faults]) for run in (ENCRYPTED, TINY))
    assert [row["status"] for row in history(encrypted, "site-1")][1:3] == ["missed"] * 2
    assert (encrypted.folder / "sites/site-1/model.safetensors").read_bytes() == model_bytes(encrypted)
    np.testing.assert_allclose(weights_of(encrypted), weights_of(plain), atol=1e-3)


def test_a_round_left_with_two_sites_is_skipped():
    away = {"name": "faulty", "fault": "away", "first": 2, "last": 2, "workers": 1}
    result = train(ENCRYPTED, {"runtime": away, "rounds": 2}, plugins=[faults])
    assert [row["status"] for row in history(result, "all")] == ["combined", "skipped"]
    assert "1 of 2 rounds left the model" in str(result.metrics["notes"])
    assert model_bytes(result) == model_bytes(train(ENCRYPTED, {"rounds": 1}))


def test_it_resumes_to_the_same_weights(monkeypatch):
    save = Server._save

    def crashing(server, settled):
        save(server, settled)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Server, "_save", crashing)
        train(ENCRYPTED, out="run")
    assert model_bytes(train(Path("run"), {"runtime.workers": 1}, resume=True)) == model_bytes(
        train(ENCRYPTED)
    )


def test_shuffled_labels_are_still_caught():
    runtime = {"name": "faulty", "fault": "shuffled", "workers": 1}
    changes = {"rounds": 4, "transport": ENCRYPTED["transport"], "runtime": runtime}
    result = train("quickstart", changes, plugins=[faults])
    assert [site["suspended_rounds"] for site in result.metrics["sites"].values()] == [[], [3, 4], [], [], []]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"partitioner.sites": 2}, "fewer than 3 sites"),
        ({"aggregator.fraction": 0.5}, "a round here has 2"),
        ({"transport": ["rsa4096", "tenseal"]}, "must come before"),
    ],
)
def test_an_unsafe_run_is_refused(change, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(ENCRYPTED, overrides=change)


def test_unsealed_ciphertexts_are_announced():
    assert "share the secret key" in str(load_config(TINY, overrides={"transport": "tenseal"}).notes())
    assert "share the secret key" not in str(load_config(ENCRYPTED).notes())


def test_a_suspension_leaves_enough_sites_to_sum():
    runtime = {"name": "faulty", "fault": "swapped", "first": 4, "workers": 1}
    changes = {
        "rounds": 6,
        "transport": ENCRYPTED["transport"],
        "runtime": runtime,
        "aggregator.fraction": 0.6,
    }
    result = train("quickstart", changes | {"report": False}, plugins=[faults])
    assert result.metrics["sites"]["site-1"]["suspended_rounds"] == [4, 5, 6]
    assert [row["reason"] for row in history(result, "all")][4:] == ["3 site(s)"] * 2
