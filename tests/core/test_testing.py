"""Each suite must fail on a plugin that breaks its contract."""

import inspect
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from ecgfed_core import testing
from ecgfed_core.config.catalog import CONTRACTS
from ecgfed_core.contracts import (
    SERVER,
    Aggregator,
    Envelope,
    Explainer,
    Filter,
    Health,
    Loss,
    Model,
    Partitioner,
    Transport,
)
from ecgfed_core.testing.samples import asking_for
from ecgfed_plugins.dataset.simulated import Simulated
from ecgfed_plugins.model.compact import Compact
from ecgfed_plugins.privacy.none import NoPrivacy
from ecgfed_plugins.runtime.local import Local
from ecgfed_plugins.segmenter.annotation import Annotation
from ecgfed_plugins.suspension.skill import SkillRule
from ecgfed_plugins.task.single_label import SingleLabel


class KeepsTheLastSite(SingleLabel):
    def add(self, statistics, shape):
        return statistics[-1]


class NamesPatients(SingleLabel):
    def statistics(self, predictions, shape, detail):
        return super().statistics(predictions, shape, detail) | {"patients": predictions.patients.tolist()}


class ComputesAll(SingleLabel):
    def examples(self, recording, config, labelled):
        return super().examples(recording, asking_for(config, ["signal", "rr"]), labelled)


class ScoresNothingAsZero(SingleLabel):
    def scores(self, statistics, shape):
        return {key: value or 0 for key, value in super().scores(statistics, shape).items()}


class Lenient(SkillRule):
    def review(self, standings, health):
        return dict(standings)


class ReadsEveryRow(SkillRule):
    def measure(self, checkup, network):
        return Health(loss=float(checkup.cohort.targets.mean()), skill=1.0)


class TakesUnknownAsAbsent(Loss):
    targets = "labels"

    def build(self, class_counts):
        return lambda logits, targets: (logits.sigmoid() - targets.nan_to_num()).square().mean(1)


class Microvolts(Simulated):
    def read(self, source):
        recording = super().read(source)
        return replace(recording, signal=recording.signal * 1000)


class Delays(Filter):
    def apply(self, signal, rate):
        return np.roll(signal, 3, 1)


class OffCentre(Annotation):
    def find(self, recording):
        return super().find(recording) + 20


class Unseeded(Partitioner):
    def deal(self, counts, origins, rng):
        return np.random.default_rng().permutation(len(counts)) % self.sites


class MixesExamples(Model):
    def build(self, shape):
        size = len(shape.leads) * shape.samples
        norm = torch.nn.BatchNorm1d(size, track_running_stats=False)
        return torch.nn.Sequential(torch.nn.Flatten(), norm, torch.nn.Linear(size, len(shape.classes)))


class Averages(Loss):
    def build(self, class_counts):
        return torch.nn.CrossEntropyLoss()


class Leaks(NoPrivacy):
    def guard(self, plan, ledger):
        guard = super().guard(plan, ledger)
        guard.releases_training_statistics = False
        return guard


class Sums(Aggregator):
    def combine(self, updates, weights):
        return np.sum(updates, 0)


class Reverser(Envelope):
    def seal(self, payload, address):
        return payload[::-1]

    unseal = seal


class Unsigned(Transport):
    seals = True

    def envelope(self, party, keys):
        return Reverser()


class IgnoresTheNetwork(Explainer):
    def explain(self, network, inputs, targets):
        return torch.ones_like(inputs[0]) / np.prod(inputs[0].shape[1:])


class LosesASite(Local):
    @contextmanager
    def start(self, job):
        with super().start(job) as fleet:
            yield replace(fleet, nodes=dict(list(fleet.nodes.items())[1:]))


BROKEN = [
    (KeepsTheLastSite(), "test_statistics_are_json_and_add_up"),
    (Microvolts(patients=1), "test_recordings_are_millivolts_by_lead_and_repeatable"),
    (Delays(), "test_does_not_move_the_signal_in_time"),
    (OffCentre(), "test_finds_the_beats_in_order"),
    (Unseeded(), "test_the_deal_follows_from_the_generator"),
    (MixesExamples(), "test_a_prediction_does_not_depend_on_the_batch"),
    (Averages(), "test_gives_each_example_its_own_loss"),
    (Leaks(), "test_releases_what_it_says"),
    (Sums(), "test_sites_that_agree_get_their_way"),
    (Lenient(), "test_a_broken_site_is_suspended_and_no_other"),
    (Unsigned(), "test_an_envelope_opens_once_and_only_as_it_was_sealed"),
    (IgnoresTheNetwork(), "test_is_repeatable_and_depends_on_the_network"),
    (LosesASite(workers=1), "test_gives_the_same_model_as_the_default_runtime_and_leaves_no_process"),
]
MORE = [
    (NamesPatients(), "test_statistics_tell_neither_who_the_patients_are_nor_their_order"),
    (ComputesAll(), "test_inputs_match_their_specs_and_only_those_asked_for_are_given"),
    (ScoresNothingAsZero(), "test_scores_are_as_titled_and_none_without_rows"),
    (ReadsEveryRow(), "test_under_privacy_only_validation_rows_bear_on_health"),
    (TakesUnknownAsAbsent(), "test_learns_from_what_is_known_and_from_nothing_else"),
]


def test_every_hook_point_has_a_broken_plugin():
    assert [plugin.hook_point for plugin, _ in BROKEN] == list(CONTRACTS)


@pytest.mark.parametrize(
    ("plugin", "check"), BROKEN + MORE, ids=[type(own).__name__ for own, _ in BROKEN + MORE]
)
def test_the_suite_fails(plugin, check, tmp_path):
    suite = getattr(testing, f"{plugin.hook_point.title()}Suite")()
    suite.plugin, suite.model = plugin, Compact()
    fixtures = {"tmp_path": tmp_path, "keys": dict.fromkeys([SERVER, "a"], tmp_path)}
    method = getattr(suite, check)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        method(*(fixtures[name] for name in inspect.signature(method).parameters))
