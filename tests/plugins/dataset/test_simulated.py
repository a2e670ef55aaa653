import numpy as np
import pytest

from ecgfed_core.data.recording import UNLABELLED
from ecgfed_core.observer import Observer
from ecgfed_core.testing import DatasetSuite
from ecgfed_plugins.dataset.simulated import Simulated


class TestSimulated(DatasetSuite):
    plugin = Simulated(patients=4, seconds=20)


class TestDiagnosis(DatasetSuite):
    plugin = Simulated(task="diagnosis", patients=12)

    def test_every_hospital_has_every_class_and_peaks_have_none(self):
        read = [(source.site, self.plugin.read(source)) for source in self.plugin.sources(Observer())]
        assert len({(site, recording.label) for site, recording in read}) == 9
        assert {label for _, recording in read for label in recording.annotations.labels} == {UNLABELLED}
        assert {recording.signal.shape for _, recording in read} == {(12, 3600)}

    def test_limb_leads_obey_einthoven_and_goldberger(self):
        one, two, three, right, left, foot = self.plugin.read(self.plugin.sources(Observer())[0]).signal[:6]
        np.testing.assert_allclose(
            [one + three, (one - three) / 2, -left - foot], [two, left, right], atol=1e-6
        )

    def test_the_note_points_to_real_data_of_its_kind(self):
        assert "brugada_huca" in next(self.plugin.notes(None)) and "mitdb" in next(Simulated().notes(None))


def signals(**options):
    dataset = Simulated(seconds=5, **options)
    return [dataset.read(source).signal for source in dataset.sources(Observer())]


def test_patients_and_seeds_differ_and_a_larger_cohort_keeps_the_first():
    first, second = signals(patients=2)
    assert first.shape == (2, 1800) and not np.array_equal(first, second)
    assert not np.array_equal(first, signals(patients=1, seed=1)[0])
    np.testing.assert_array_equal(second, signals(patients=5)[1])


@pytest.fixture(scope="module")
def beats():
    """For each class, a noiseless beat of each patient, as (patients, leads, milliseconds after R - 100)."""
    dataset, found = Simulated(task="diagnosis", patients=200, seconds=4, noise=0), ([], [], [])
    for recording in map(dataset.read, dataset.sources(Observer())):
        samples = recording.annotations.samples[1] + np.rint(np.arange(-100, 400) * 0.36).astype(int)
        found[recording.label].append(recording.signal[:, samples])
    return [np.array(own) for own in found]


I, V1, V2, V6 = 0, 6, 7, 11  # noqa: E741


def test_peaks_are_on_the_r_wave(beats):
    for own in beats:
        assert np.abs(own[:, 1, 50:150].argmax(1) - 50).max() <= 8


def test_rbbb_has_a_late_r_in_v1_and_a_late_s_in_i_and_v6(beats):
    def late(own):
        return (own[:, V1, 165] > 0.2) & (own[:, [I, V6], 165] < -0.1).all(1)

    assert late(beats[1]).mean() > 0.9 and not late(beats[0]).any() and not late(beats[2]).any()


def test_brugada_has_a_raised_falling_st_and_a_negative_t_of_varying_degree(beats):
    def coved(own):
        st, t = own[:, V2, 170], own[:, V2, 300:].min(1)
        return (st > 0.15) & (own[:, V2, 240] < st) & (t < -0.1)

    assert 0.55 < coved(beats[2]).mean() < 0.9 and not coved(beats[0]).any()
