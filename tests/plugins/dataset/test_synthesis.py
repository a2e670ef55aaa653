"""The generator's properties, measured from its signal and annotations alone."""

import numpy as np
import pytest

from ecgfed_plugins.dataset.synthesis import synthesise

N, S, V, F, Q = range(5)
RATE = 360
R = 99  # Where the R peak lies in a beat's window.


def record(seed, seconds=60, **options):
    return synthesise(np.random.default_rng(seed), seconds, **options)


class Beats:
    """One patient's whole beats in lead II, without noise."""

    def __init__(self, seed):
        recording = record(seed, noise=0)
        peaks, labels = recording.annotations.samples, recording.annotations.labels
        self.windows = recording.signal[0][peaks[2:-2, None] + np.arange(-R, 201)]
        self.labels, self.follows, self.precedes = labels[2:-2], labels[1:-3], labels[3:-1]
        self.rr_before, self.rr_after = np.diff(peaks)[1:-2] / RATE, np.diff(peaks)[2:-1] / RATE
        self.sinus_rr = self.rr_before[(self.labels == N) & (self.follows == N)]

    def typical(self, label):
        return np.median(self.windows[self.labels == label], axis=0)

    def isolated(self, label):
        return (self.labels == label) & (self.follows == N) & (self.precedes == N)

    def irregularity(self):
        return self.sinus_rr.std() / self.sinus_rr.mean()


@pytest.fixture(scope="module")
def cohort():
    return [Beats(seed) for seed in range(200)]


def having(cohort, *labels):
    found = [p for p in cohort if all((p.labels == label).sum() >= 3 for label in labels)]
    assert len(found) >= 20
    return found


def width(beat):
    """Seconds that the main deflection spends beyond a quarter of its height."""
    low = beat / beat[R] < 0.25
    return (low[R:].argmax() + low[R::-1].argmax() - 1) / RATE


def test_a_seed_gives_one_recording():
    first, again, other = record(1), record(1), record(2)
    assert (first.signal.dtype, first.signal.shape) == (np.float32, (2, 60 * RATE))
    assert (first.leads, first.rate) == (("II", "V1"), RATE)
    assert np.array_equal(first.signal, again.signal)
    assert np.array_equal(first.annotations.samples, again.annotations.samples)
    assert np.array_equal(first.annotations.labels, again.annotations.labels)
    assert not np.array_equal(first.signal, other.signal)


def test_patients_differ(cohort):
    patients = having(cohort, N)
    beats = np.array([p.typical(N) for p in patients])
    slow, fast = np.percentile([60 / p.sinus_rr.mean() for p in patients], (5, 95))
    assert 45 < slow < 65 and 85 < fast < 115
    assert np.percentile(beats[:, R], 90) > 1.7 * np.percentile(beats[:, R], 10)
    assert 0.1 < np.mean(beats[:, R + 70 : R + 110].mean(axis=1) < 0) < 0.4, "inverted T"
    assert 0.04 < np.mean([width(beat) > 0.055 for beat in beats]) < 0.2, "bundle branch block"
    assert 0.02 < np.mean([p.irregularity() > 0.12 for p in patients]) < 0.15, "fibrillation"


def test_class_shares_and_spread_over_patients(cohort):
    counts = np.array([np.bincount(p.labels, minlength=5) for p in cohort])
    assert counts.sum(axis=0) / counts.sum() == pytest.approx([0.72, 0.07, 0.10, 0.03, 0.08], rel=0.3)
    assert ((counts > 0).mean(axis=0) > 0.2).all()
    assert ((counts[:, 1:] == 0).mean(axis=0) > 0.15).all()


def test_annotations_sit_on_the_main_deflection(cohort):
    around = np.abs(np.concatenate([p.windows[:, R - 18 : R + 19] for p in cohort]))
    assert np.mean(around.argmax(axis=1) == 18) > 0.99


@pytest.mark.parametrize(
    ("label", "coupling", "both_intervals"),
    [(S, (0.6, 0.95), (1.65, 1.97)), (V, (0.55, 0.92), (1.97, 2.03)), (F, (0.93, 1.03), (1.93, 2.07))],
)
def test_prematurity_and_pause(cohort, label, coupling, both_intervals):
    patients = [p for p in cohort if p.isolated(label).sum() >= 3 and p.irregularity() < 0.1]
    early = [p.rr_before[p.isolated(label)].mean() / p.sinus_rr.mean() for p in patients]
    both = [(p.rr_before + p.rr_after)[p.isolated(label)].mean() / p.sinus_rr.mean() for p in patients]
    for values, (low, high) in ((early, coupling), (both, both_intervals)):
        assert low < np.percentile(values, 15) < np.percentile(values, 85) < high


def test_runs_and_bigeminy_occur_in_some_patients(cohort):
    runs = [((p.labels == S) & (p.follows == S)).any() for p in having(cohort, S)]
    bigeminy = [((p.follows == V) & (p.precedes == V)).sum() > 0.25 * len(p.labels) for p in cohort]
    assert 0.2 < np.mean(runs) < 0.7
    assert 0 < np.mean(bigeminy) < 0.2


def test_qrs_width_by_class(cohort):
    n, s, v, q = (np.median([width(p.typical(c)) for p in having(cohort, c)]) for c in (N, S, V, Q))
    assert n < 0.04
    assert s == pytest.approx(n, abs=0.004)
    assert min(v, q) > 0.065


@pytest.mark.parametrize("label", [V, Q])
def test_wide_beats_have_a_discordant_t(cohort, label):
    beats = np.concatenate([p.windows[p.labels == label] for p in cohort])
    assert np.mean(beats[:, R] * beats[:, R + 50 : R + 100].mean(axis=1) < 0) > 0.95


def test_fusion_is_a_mixture_of_the_patients_n_and_v(cohort):
    qrs = slice(R - 25, R + 25)
    weights = [
        np.linalg.lstsq(np.c_[p.typical(N)[qrs], p.typical(V)[qrs]], p.typical(F)[qrs])[0]
        for p in having(cohort, N, V, F)
    ]
    assert np.median(weights, axis=0) == pytest.approx([0.55, 0.35], abs=0.2)


def test_only_sinus_beats_have_a_normal_p(cohort):
    def p_height(label):
        # Slow hearts only, so that the previous T is over.
        beats = np.concatenate([p.windows[(p.labels == label) & (p.rr_before > 0.75)] for p in cohort])
        return np.median(beats[:, R - 75 : R - 42].max(axis=1))

    assert 0.08 < p_height(N) < 0.25
    assert p_height(S) < 0.5 * p_height(N)
    assert max(p_height(V), p_height(Q)) < 0.02


def test_qt_lengthens_with_the_interval(cohort):
    patients = having(cohort, N)
    t_peaks = [np.abs(p.typical(N)[R + 50 : R + 125]).argmax() for p in patients]
    assert np.corrcoef(t_peaks, [p.sinus_rr.mean() for p in patients])[0, 1] > 0.4


def test_pacing_is_regular_spiked_and_on_demand(cohort):
    for p in having(cohort, Q):
        paced = p.labels == Q
        spikes = np.abs(np.diff(p.windows, n=2)).argmax(axis=1)
        assert ((spikes[paced] > R - 60) & (spikes[paced] < R - 20)).all()
        # Spike to spike, since the peak of a notched complex can be either of its humps.
        intervals = (p.rr_before[1:] + np.diff(spikes) / RATE)[paced[1:] & paced[:-1]]
        assert (np.abs(np.diff(intervals)) < 0.006).all()
        assert p.rr_before.max() < p.rr_before[paced].max() + 0.05


def test_noise_scales_without_changing_the_heart():
    clean, usual, loud = (record(3, noise=noise) for noise in (0, 1, 3))
    assert np.array_equal(clean.annotations.samples, loud.annotations.samples)
    assert 0.02 < (usual.signal - clean.signal).std() < 0.4
    assert np.allclose(loud.signal - clean.signal, 3 * (usual.signal - clean.signal), atol=1e-5)


@pytest.mark.parametrize("seconds", [0.001, 0.05, 0.5, 2])
def test_very_short_records(seconds):
    for seed in range(40):
        recording = record(seed, seconds)
        peaks, length = recording.annotations.samples, max(1, round(seconds * RATE))
        assert recording.signal.shape == (2, length) and np.isfinite(recording.signal).all()
        assert peaks.shape == recording.annotations.labels.shape and peaks.dtype == np.int64
        assert (np.diff([-1, *peaks, length]) > 0).all()


@pytest.mark.parametrize("rate", [50, 128, 257.5, 1000])
def test_other_rates_sample_the_same_heart(rate):
    usual, other = record(2, 20, noise=0), record(2, 20, rate=rate, noise=0)
    assert other.rate == rate and other.signal.shape == (2, 20 * rate)
    assert other.annotations.samples / rate == pytest.approx(usual.annotations.samples / RATE, abs=0.015)
    resampled = np.interp(np.arange(20 * rate) / rate, np.arange(20 * RATE) / RATE, usual.signal[0])
    assert np.abs(resampled - other.signal[0]).max() < 0.06


@pytest.mark.parametrize(
    ("name", "value"), [("seconds", 0), ("seconds", np.inf), ("rate", 10), ("rate", np.nan), ("noise", -1)]
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        record(0, **{name: value})
