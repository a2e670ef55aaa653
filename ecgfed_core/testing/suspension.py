"""The suite for rules of suspension."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ecgfed_core.contracts import Checkup, Floats, Health, Integers, Standing, Suspension
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.examples import Examples
from ecgfed_core.learning.scoring import outputs_of
from ecgfed_core.learning.weights import read_weights, write_weights
from ecgfed_core.testing.base import PluginSuite, through_json
from ecgfed_core.testing.samples import SHAPE, asking_for, sample_cohort, sample_config

SITES = ("a", "b", "c", "d")


class SuspensionSuite(PluginSuite):
    """Four sites of twenty patients, and a network that knows their task.

    A broken site must be suspended within `rounds`. Override `broken` if the rule is for another fault.
    """

    plugin: Suspension
    rounds = 10

    def broken(self, cohort: Cohort) -> Cohort:
        """The data as a broken site has it: here, with its targets shuffled."""
        return replace(cohort, targets=np.random.default_rng(0).permutation(cohort.targets))

    def _sites(self, folder: Path) -> tuple[Cohort, nn.Module]:
        cohort = sample_cohort(folder, patients=20 * len(SITES))
        signals = cohort.inputs["signal"].reshape(len(cohort.targets), -1)
        means = np.stack([signals[cohort.targets == label].mean(0) for label in range(SHAPE.outputs)])
        nearest_mean = nn.Sequential(nn.Flatten(), nn.Linear(signals.shape[1], SHAPE.outputs))
        write_weights(nearest_mean, np.concatenate([means.ravel(), -(means**2).sum(1) / 2]))
        return cohort, nearest_mean

    def _checkup(self, cohort: Cohort, site: str) -> Checkup:
        def outputs(network: nn.Module, rows: Integers, order: Integers | None) -> Floats:
            signals_from = None if order is None else torch.from_numpy(order)
            return outputs_of(network, Examples(cohort, rows, ["signal"]), None, signals_from).numpy()

        rows = np.flatnonzero(cohort.labelled & (cohort.patients % len(SITES) == SITES.index(site)))
        held_out = cohort.patients[rows] // len(SITES) < 8
        config = asking_for(sample_config(), ["signal"]).model_copy(update={"suspension": self.plugin})
        return Checkup(site, config, cohort, rows[~held_out], rows[held_out], outputs)

    def _health(self, checkup: Checkup, network: nn.Module) -> Health:
        """As the server gets it."""
        health = self.plugin.measure(checkup, network)
        assert health is not None
        return Health(**through_json(self.plugin.measure_again(checkup, network, health).model_dump()))

    def _suspended(self, health: Mapping[str, Health]) -> set[str]:
        """The sites that are suspended in any round, with standings stored between rounds."""
        standings, suspended = dict.fromkeys(SITES, Standing()), set[str]()
        for _ in range(self.rounds):
            reviewed = self.plugin.review(standings, health)
            assert reviewed == self.plugin.review(standings, health), (
                "all that lasts must be in the standings"
            )
            assert reviewed.keys() == standings.keys()
            assert all(own.reason for own in reviewed.values() if own.suspended_for)
            standings = {site: Standing(**through_json(own.model_dump())) for site, own in reviewed.items()}
            suspended |= {site for site, own in standings.items() if own.suspended_for}
        return suspended

    def test_health_is_repeatable_and_leaves_the_network_alone(self, tmp_path: Path) -> None:
        cohort, network = self._sites(tmp_path)
        checkup, weights = self._checkup(cohort, "a"), read_weights(network)
        assert self._health(checkup, network) == self._health(checkup, network)
        np.testing.assert_array_equal(read_weights(network), weights)

    def test_a_site_without_data_reports_nothing(self, tmp_path: Path) -> None:
        cohort, network = self._sites(tmp_path)
        checkup, none = self._checkup(cohort, "a"), np.arange(0)
        for train in (None, none):
            assert self.plugin.measure(replace(checkup, train=train, validation=none), network) is None

    def test_under_privacy_only_validation_rows_bear_on_health(self, tmp_path: Path) -> None:
        cohort, network = self._sites(tmp_path)
        own = np.isin(np.arange(len(cohort.targets)), self._checkup(cohort, "a").validation)
        signals = np.where(own[:, None, None], cohort.inputs["signal"], 0)
        blanked = replace(cohort, inputs={"signal": signals}, targets=np.where(own, cohort.targets, 0))
        private = (replace(self._checkup(data, "a"), train=None) for data in (cohort, blanked))
        assert self._health(next(private), network) == self._health(next(private), network)

    def test_sound_or_silent_sites_are_never_suspended(self, tmp_path: Path) -> None:
        cohort, network = self._sites(tmp_path)
        for heard in (SITES, SITES[:2], SITES[:1], ()):
            assert not self._suspended(
                {site: self._health(self._checkup(cohort, site), network) for site in heard}
            )

    def test_a_broken_site_is_suspended_and_no_other(self, tmp_path: Path) -> None:
        cohort, network = self._sites(tmp_path)
        data = dict.fromkeys(SITES, cohort) | {"c": self.broken(cohort)}
        assert self._suspended(
            {site: self._health(self._checkup(data[site], site), network) for site in SITES}
        ) == {"c"}
