import gc
from pathlib import Path

import numpy as np
import pytest
import tenseal
import tenseal.sealapi as seal
from hypothesis import given
from hypothesis import strategies as st
from pydantic import create_model
from torch import nn

from benchmarks import faults
from ecgfed_core import EcgfedError, load_config, load_model
from ecgfed_core.contracts import SERVER, Address, Model
from ecgfed_core.errors import RefusedMessageError
from ecgfed_core.federation.changelog import ChangeLog
from ecgfed_core.federation.messages import pack
from ecgfed_core.federation.server import Server
from ecgfed_core.learning.transfer import initial_network
from ecgfed_core.learning.weights import find_buffers, read_weights
from ecgfed_core.testing import TransportSuite
from ecgfed_plugins.transport.homomorphic import CONTEXT, DEGREE, MODULUS_BITS, VALUES_PER_PART
from ecgfed_plugins.transport.tenseal import Tenseal
from tests.support import TINY, history, hooks_for, model_bytes, train, train_and_stop

ENCRYPTED = TINY | {"transport": ["tenseal", "rsa4096"]}


class Checks(TransportSuite):
    def test_the_servers_context_has_no_key(self, keys):
        server, site = (self.plugin.codec(party, keys[party]) for party in (SERVER, "a"))
        assert site.context.has_secret_key() and not server.context.has_secret_key()
        with pytest.raises(ValueError, match=r"(?i)secret"):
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

    def test_the_most_sites_at_the_bound_do_not_wrap(self, keys):
        buffers = np.arange(VALUES_PER_PART) % 2 == 0
        codec = self.plugin.codec("a", keys["a"]).for_network(buffers)
        signs = np.random.default_rng(0).choice([-1, 1], len(buffers))
        for direction in (signs, 1):
            update = (direction * np.where(buffers, 2**20, 16)).astype(np.float32)
            assert codec.can_encode(update) and not codec.can_encode(np.where(buffers, 1.001 * update, 0))
            total = codec.add([codec.encode(update, 1 / 300) for _ in range(300)])
            np.testing.assert_allclose(codec.decode(total, len(update)), update, rtol=1e-6)

    @pytest.mark.parametrize("sites", [5, 100])
    def test_tiny_steps_and_large_variances_sum_to_within_a_thousandth(self, keys, sites):
        """ResNet18's weights move by about 1e-6 in its last rounds, and its buffers by 0.03."""
        rng, buffers = np.random.default_rng(sites), np.arange(4000) >= 3000
        codec = self.plugin.codec("a", keys["a"]).for_network(buffers)
        for scale in (0.03, 1e4):
            updates = (rng.laplace(size=(sites, 4000)) * np.where(buffers, scale, 1e-6)).astype(np.float32)
            shares = rng.dirichlet([2] * sites)
            encoded = list(map(codec.encode, updates, shares, strict=True))
            total, truth = codec.decode(codec.add(encoded), 4000), shares @ updates
            for part in (buffers, ~buffers):
                assert np.linalg.norm((total - truth)[part]) < 1e-3 * np.linalg.norm(truth[part])
            assert len(encoded[0]) < 8.2 * VALUES_PER_PART

    def test_terms_under_one_step_are_not_lost_and_round_alike_each_time(self, keys):
        codec = self.plugin.codec("a", keys["a"])
        updates = np.random.default_rng(0).uniform(0, 1e-12, (10, 20_000)).astype(np.float32)
        first, again = (
            codec.decode(codec.add([codec.encode(update, 0.1) for update in updates]), 20_000) for _ in "12"
        )
        assert first.mean() / updates.mean() == pytest.approx(1, abs=0.08)
        np.testing.assert_array_equal(first, again)

    def test_a_sum_of_the_first_format_is_read_and_no_new_update_may_have_it(self, keys):
        codec, values = self.plugin.codec("a", keys["a"]), np.array([0.5, -3.0])
        if self.plugin.scheme == "bfv":
            steps = np.rint(values * (2**22 - 4096) / 16).astype(int)
            vector = tenseal.bfv_vector(codec.context, [*(steps << 23).tolist(), *[0] * 4094])
        else:
            vector = tenseal.ckks_vector(codec.context, [*values, *[0] * 2046], 2**40)
        stored = pack(create_model("First", size=int, parts=list[bytes])(size=2, parts=[vector.serialize()]))
        np.testing.assert_allclose(codec.decode(stored, 2), values, atol=1e-5)
        assert not codec.accepts(stored, 2)

    def test_only_holders_of_the_key_open_a_snapshot(self, keys, tmp_path):
        self.plugin.provision({"stranger": tmp_path})
        address = Address("run", 1, "all", "all")
        sealed = self.plugin.codec("a", keys["a"]).among_sites().seal(b"a model", address)
        with pytest.raises(RefusedMessageError):
            self.plugin.codec("stranger", tmp_path).among_sites().unseal(sealed, address)
        with pytest.raises(ValueError, match=r"(?i)secret"):
            self.plugin.codec(SERVER, keys[SERVER]).among_sites()


class TestCkks(Checks):
    plugin = Tenseal(scheme="ckks")


class TestBfv(Checks):
    plugin = Tenseal()

    @given(seed=st.integers(0, 99), size=st.integers(1, 20_000), scale=st.sampled_from([1e-4, 1, 16]))
    def test_any_sum_is_right_to_single_precision(self, keys, seed, size, scale):
        rng, codec = np.random.default_rng(seed), self.plugin.codec("a", keys["a"])
        updates, shares = rng.uniform(-scale, scale, (4, size)).astype(np.float32), rng.dirichlet([1] * 4)
        total = codec.decode(codec.add(list(map(codec.encode, updates, shares, strict=True))), size)
        np.testing.assert_allclose(total, shares @ updates, rtol=1e-7, atol=2e-12)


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
        with pytest.raises(ValueError, match=r"(?i)secret"):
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


def test_it_resumes_to_the_same_weights():
    train_and_stop(ENCRYPTED, {}, 1, "run")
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
    assert [row["reason"] for row in history(result, "all")][4:] == ["3 sites"] * 2


class Normalised(Model):
    """Its running variance moves by thousands in a round."""

    name = "normalised"

    def build(self, shape):
        layers = nn.Flatten(), nn.BatchNorm1d(shape.samples), nn.Linear(shape.samples, len(shape.classes))
        network = nn.Sequential(*layers)
        network.register_forward_pre_hook(lambda module, inputs: 1000 * inputs[0])
        return network


@pytest.mark.parametrize("scheme", ["bfv", "ckks"])
def test_a_run_with_large_variances_and_tiny_steps_moves_as_the_plain_one(scheme):
    changes = {"rounds": 1, "train.optimizer": "sgd", "train.learning_rate": 1e-6, "model": "normalised"}
    plugins = hooks_for(Normalised)
    encrypted, plain = (
        load_model(train(run, own, plugins=plugins).folder, plugins=plugins)
        for run, own in ((ENCRYPTED, changes | {"transport.scheme": scheme}), (TINY, changes))
    )
    start, buffers = read_weights(initial_network(plain.config, plain.shape)), find_buffers(plain.network)
    moved, truth = (read_weights(model.network) - start for model in (encrypted, plain))
    assert truth[buffers].max() > 1000 and np.median(np.abs(truth[~buffers])) < 4e-6
    for part in (buffers, ~buffers):
        assert np.linalg.norm((moved - truth)[part]) < 1e-3 * np.linalg.norm(truth[part])


def test_updates_beyond_the_bound_are_withheld_and_the_error_names_it():
    with pytest.raises(EcgfedError, match=r"too large to encrypt.*transport\.bound"):
        train(ENCRYPTED, {"transport.bound": 1e-6})
