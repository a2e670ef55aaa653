"""Suites for aggregators, transports and runtimes."""

import multiprocessing
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest

from ecgfed_core.config.combinations import ruled_out_by
from ecgfed_core.config.runfile import load_config
from ecgfed_core.contracts import (
    EVERYONE,
    PLAINTEXT_UPDATES,
    SERVER,
    Address,
    Aggregator,
    Job,
    Runtime,
    Transport,
)
from ecgfed_core.data.recording import Floats
from ecgfed_core.errors import RefusedMessageError
from ecgfed_core.federation.apps import serve
from ecgfed_core.federation.link import Link
from ecgfed_core.federation.messages import Change
from ecgfed_core.observer import Observer
from ecgfed_core.store.folder import RunFolder
from ecgfed_core.store.results import gather
from ecgfed_core.testing.base import PluginSuite

SITES = ("a", "b", "c")


def _updates(size: int) -> list[Floats]:
    return list(np.random.default_rng(size).normal(0, 0.05, (len(SITES), size)).astype(np.float32))


class AggregatorSuite(PluginSuite):
    plugin: Aggregator

    def test_selects_some_sites_by_the_generator_alone(self) -> None:
        for count in (1, 2, 30):
            sites = [f"site-{number}" for number in range(count)]
            drawn = self.plugin.select(sites, np.random.default_rng(0))
            assert drawn == self.plugin.select(sites, np.random.default_rng(0))
            assert drawn and len(set(drawn)) == len(drawn) and set(drawn) <= set(sites)

    def test_every_site_counts(self) -> None:
        assert 0 < self.plugin.weight(1) <= self.plugin.weight(1000)

    def test_sites_that_agree_get_their_way(self) -> None:
        update = _updates(50)[0]
        for count in (1, 5):
            combined = self.plugin.combine([update] * count, [0.1] * count)
            np.testing.assert_allclose(combined, update, rtol=1e-5)

    def test_the_order_of_sites_does_not_matter(self) -> None:
        updates, weights = _updates(50), [0.5, 0.3, 0.2]
        combined = self.plugin.combine(updates, weights)
        assert combined.dtype == np.float32
        np.testing.assert_allclose(self.plugin.combine(updates[::-1], weights[::-1]), combined, atol=1e-7)

    def test_steps_along_the_change_and_keeps_its_state_in_the_open(self) -> None:
        model, change, _ = _updates(50)
        stepped = self.plugin.step(model, change, {})
        np.testing.assert_array_equal(model, _updates(50)[0])
        np.testing.assert_array_equal(stepped, self.plugin.step(model, change, {}))
        assert (stepped - model) @ change > 0


class TransportSuite(PluginSuite):
    plugin: Transport
    # The largest error that the codec may bring to a sum.
    tolerance = 1e-5

    @pytest.fixture(scope="class")
    @classmethod
    def keys(cls, tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
        folders = {party: tmp_path_factory.mktemp(party) for party in (SERVER, *SITES)}
        cls.plugin.provision(folders)
        return folders

    def _links(self, keys: Mapping[str, Path]) -> dict[str, Link]:
        return {party: Link([self.plugin], "run", party, folder) for party, folder in keys.items()}

    def test_messages_cross_in_both_directions(self, keys: dict[str, Path]) -> None:
        links = self._links(keys)
        for size in (0, 1, 300_000):
            change = Change(round=1, payload=np.random.default_rng(0).bytes(size))
            for sender, recipient in ((SERVER, "a"), ("b", SERVER)):
                assert (
                    links[recipient].receive(links[sender].send(change, 1, recipient), Change, 1, sender)
                    == change
                )

    def test_updates_add_up(self, keys: dict[str, Path]) -> None:
        links = self._links(keys)
        for size in (1, 10_001):
            updates = _updates(size)
            encoded = [
                links[site].codec.encode(update, 0.25) for site, update in zip(SITES, updates, strict=True)
            ]
            assert all(links[SERVER].codec.accepts(part, size) for part in encoded)
            total = links["c"].codec.decode(links[SERVER].codec.add(encoded), size)
            np.testing.assert_allclose(total, np.sum(updates, 0) / 4, atol=self.tolerance)

    def test_a_misshapen_update_is_not_accepted(self, keys: dict[str, Path]) -> None:
        links = self._links(keys)
        encoded = links["a"].codec.encode(_updates(100)[0], 1.0)
        for damaged, size in ((b"", 100), (encoded[:-5], 100), (encoded, 101)):
            assert not links[SERVER].codec.accepts(damaged, size)

    def test_what_a_site_seals_for_the_others_opens_there_and_hides_its_content(
        self, keys: dict[str, Path]
    ) -> None:
        sender, recipient = (self._links(keys)[site].codec.among_sites() for site in ("a", "b"))
        assert (sender is None) == (recipient is None)
        if sender and recipient:
            address = Address("run", 3, EVERYONE, EVERYONE)
            sealed = sender.seal(b"a model" * 20, address)
            assert b"a model" not in sealed
            assert recipient.unseal(sealed, address) == recipient.unseal(sealed, address) == b"a model" * 20
            for message, expected in ((sealed[:-1], address), (sealed, replace(address, round=2))):
                with pytest.raises(RefusedMessageError):
                    recipient.unseal(message, expected)

    def test_a_codec_is_declared(self, keys: dict[str, Path]) -> None:
        assert self._links(keys)[SERVER].hides_updates == (PLAINTEXT_UPDATES in ruled_out_by(self.plugin))

    def test_an_envelope_opens_once_and_only_as_it_was_sealed(self, keys: dict[str, Path]) -> None:
        sender, recipient = (self.plugin.envelope(party, keys[party]) for party in ("a", SERVER))
        assert (sender is not None) == (recipient is not None) == self.plugin.seals
        if sender and recipient:
            address = Address("run", 3, "a", SERVER)
            sealed = sender.seal(b"an update" * 20, address)
            wrong: list[dict[str, Any]] = [
                {"run": "other"},
                {"round": 2},
                {"sender": "b"},
                {"recipient": "b"},
            ]
            attempts = [(sealed, replace(address, **change)) for change in wrong]
            attempts += [(sealed[:length], address) for length in (0, 10, -1)]
            for place in range(0, len(sealed), 97):
                attempts.append((sealed[:place] + bytes([sealed[place] ^ 1]) + sealed[place + 1 :], address))
            for message, expected in attempts:
                with pytest.raises(RefusedMessageError):
                    recipient.unseal(message, expected)
            assert recipient.unseal(sealed, address) == b"an update" * 20
            with pytest.raises(RefusedMessageError):
                recipient.unseal(sealed, address)

    def test_keys_are_readable_by_their_owner_alone(self, keys: dict[str, Path]) -> None:
        files = [path for folder in keys.values() for path in folder.rglob("*") if path.is_file()]
        assert [path for path in files if path.stat().st_mode & 0o077] == []


class RuntimeSuite(PluginSuite):
    """Trains `run`, a small run of installed plugins, on this runtime and on the default one."""

    plugin: Runtime
    run: ClassVar[dict[str, Any]] = {"rounds": 2, "partitioner": {"sites": 3}, "dataset": {"patients": 15}}

    def _train(self, folder: RunFolder, **changes: Runtime) -> dict[str, Any]:
        config = load_config(self.run).model_copy(update=changes)
        job = Job(config, folder, Observer())
        with folder.claim(config, resume=False), config.runtime.start(job) as fleet:
            assert sorted(fleet.grid.get_node_ids()) == sorted(fleet.nodes.values())
            serve(job, fleet)
        gather(folder, config, config.shape)
        return folder.read_metrics()

    def test_gives_the_same_model_as_the_default_runtime_and_leaves_no_process(self, tmp_path: Path) -> None:
        own, default = RunFolder(tmp_path / "own"), RunFolder(tmp_path / "default")
        before = set(multiprocessing.active_children())
        metrics = self._train(own, runtime=self.plugin)
        assert set(multiprocessing.active_children()) <= before
        assert metrics["sites"] == self._train(default)["sites"]
        assert own.model.read_bytes() == default.model.read_bytes()
