"""Suites for datasets, filters, segmenters and partitioners."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from ecgfed_core.contracts import ANNOTATIONS, Dataset, Filter, Partitioner, Segmenter
from ecgfed_core.data.leads import pick_leads
from ecgfed_core.data.recording import UNLABELLED, Annotations
from ecgfed_core.data.split import deal_sites
from ecgfed_core.observer import Observer
from ecgfed_core.testing.base import PluginSuite
from ecgfed_core.testing.samples import RATE, sample_cohort, sample_config, sample_recording

RECORDINGS_CHECKED = 3
LARGEST_MILLIVOLTS = 50


class DatasetSuite(PluginSuite):
    plugin: Dataset

    def test_sources_are_named_once_and_in_a_fixed_order(self) -> None:
        sources = self.plugin.sources(Observer())
        assert sources == self.plugin.sources(Observer())
        assert len({source.name for source in sources}) == len(sources) > 0
        assert all(source.patient for source in sources)

    def test_recordings_are_millivolts_by_lead_and_repeatable(self) -> None:
        for source in self.plugin.sources(Observer())[:RECORDINGS_CHECKED]:
            recording = self.plugin.read(source)
            assert recording.signal.dtype == np.float32
            assert recording.signal.ndim == 2 and len(recording.signal) == len(recording.leads)
            assert 0 < np.nanmax(np.abs(recording.signal)) < LARGEST_MILLIVOLTS
            assert recording.rate > 0
            assert pick_leads(recording, list(self.plugin.default_leads()))
            np.testing.assert_array_equal(recording.signal, self.plugin.read(source).signal)

    def test_annotations_are_as_offered(self) -> None:
        for source in self.plugin.sources(Observer())[:RECORDINGS_CHECKED]:
            recording = self.plugin.read(source)
            assert recording.annotations or ANNOTATIONS not in self.plugin.offers()
            if marks := recording.annotations:
                assert marks.samples.shape == marks.labels.shape
                assert (np.diff(marks.samples) > 0).all()
                assert ((marks.samples >= 0) & (marks.samples < recording.signal.shape[1])).all()
                assert set(marks.labels) <= {UNLABELLED, *range(len(self.plugin.classes()))}

    def test_record_labels_are_as_declared(self) -> None:
        allowed = range(len(self.plugin.classes())) if self.plugin.unit() == "record" else [UNLABELLED]
        for source in self.plugin.sources(Observer())[:RECORDINGS_CHECKED]:
            assert self.plugin.read(source).label in allowed

    def test_named_splits_share_no_record(self) -> None:
        assert all(split.train.isdisjoint(split.test) for split in self.plugin.named_splits().values())


class FilterSuite(PluginSuite):
    plugin: Filter

    def test_keeps_shape_and_type_at_any_length(self) -> None:
        for length in (0, 1, 7, 361, 7200):
            signal = sample_recording().signal[:, :length]
            cleaned = self.plugin.apply(signal, RATE)
            assert cleaned.shape == signal.shape and cleaned.dtype == np.float32
            assert np.isfinite(cleaned).all()

    def test_is_repeatable_and_leaves_its_input_alone(self) -> None:
        signal = sample_recording().signal
        first = self.plugin.apply(signal, RATE).copy()
        np.testing.assert_array_equal(signal, sample_recording().signal)
        np.testing.assert_array_equal(first, self.plugin.apply(signal, RATE))

    def test_does_not_move_the_signal_in_time(self) -> None:
        signal = sample_recording().signal
        cleaned = self.plugin.apply(signal, RATE)
        assert max(range(-20, 21), key=lambda lag: np.roll(cleaned[0], lag) @ signal[0]) == 0

    def test_a_flat_lead_stays_finite(self) -> None:
        assert np.isfinite(self.plugin.apply(np.zeros((1, 3600), np.float32), RATE)).all()


class SegmenterSuite(PluginSuite):
    plugin: Segmenter

    def test_finds_the_beats_in_order(self) -> None:
        recording = sample_recording()
        peaks, true = self.plugin.find(recording), recording.annotations
        assert peaks.dtype == np.int64 and (np.diff(peaks) > 0).all()
        assert true and len(true.samples) - 2 <= len(peaks) <= len(true.samples)
        assert np.abs(peaks[:, None] - true.samples).min(1).max() <= 0.02 * RATE

    def test_is_repeatable_and_leaves_its_input_alone(self) -> None:
        recording = sample_recording()
        np.testing.assert_array_equal(self.plugin.find(recording), self.plugin.find(recording))
        np.testing.assert_array_equal(recording.signal, sample_recording().signal)

    def test_names_the_leads_it_reads(self) -> None:
        assert set() < set(self.plugin.leads_used(sample_recording())) <= set(sample_recording().leads)

    def test_a_recording_without_beats_gives_none(self) -> None:
        for length in (0, 5, 3600):
            flat = np.zeros((2, length), np.float32)
            recording = replace(sample_recording(), signal=flat, annotations=Annotations.empty())
            assert self.plugin.find(recording).shape == (0,)


class PartitionerSuite(PluginSuite):
    plugin: Partitioner

    def _origins(self, units: int) -> list[str]:
        return [f"hospital-{unit % self.plugin.sites}" for unit in range(units)]

    def test_every_unit_gets_a_site_and_no_site_is_empty(self) -> None:
        for seed, units in enumerate([self.plugin.sites, self.plugin.sites + 1, 50 * self.plugin.sites]):
            counts = np.random.default_rng(seed).poisson([20, 1, 0], (units, 3))
            dealt = self.plugin.deal(counts, self._origins(units), np.random.default_rng(seed))
            assert dealt.shape == (units,)
            assert set(dealt) == set(range(self.plugin.sites))

    def test_the_deal_follows_from_the_generator(self) -> None:
        counts = np.eye(3, dtype=np.int64)[np.arange(100 * self.plugin.sites) % 3]
        origins = self._origins(len(counts))
        first, second = (self.plugin.deal(counts, origins, np.random.default_rng(1)) for _ in range(2))
        np.testing.assert_array_equal(first, second)

    def test_no_patient_is_in_two_places(self, tmp_path: Path) -> None:
        cohort = sample_cohort(tmp_path, 6 * self.plugin.sites, hospitals=self.plugin.sites)
        config = sample_config().model_copy(update={"partitioner": self.plugin})
        parts = [rows for holding in deal_sites(cohort, config).values() for rows in vars(holding).values()]
        assert sorted(np.concatenate(parts)) == list(range(len(cohort.targets)))
        for one, other in combinations(parts, 2):
            assert set(cohort.patients[one]).isdisjoint(cohort.patients[other])
