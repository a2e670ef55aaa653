import tracemalloc

import numpy as np
import pytest
import wfdb
from scipy.signal import fftconvolve

from benchmarks.peaks import Case, Score, match, score
from benchmarks.single_leads import LEADS, lead_scores, read
from ecgfed_core.contracts import WHOLE_RECORD
from ecgfed_core.data.recording import Recording
from ecgfed_core.testing import SegmenterSuite
from ecgfed_plugins.segmenter.filters import Fir
from ecgfed_plugins.segmenter.qrs import Qrs
from ecgfed_plugins.segmenter.spacing import keep_apart
from ecgfed_plugins.segmenter.stretches import find_in_stretches

BEATS = np.arange(0.5, 39.8, 0.8)


class TestQrs(SegmenterSuite):
    plugin = Qrs()


def bumps(times, heights=1.0, width=0.012, rate=360):
    shapes = np.exp(-0.5 * ((np.arange(40 * rate) / rate - np.asarray(times)[:, None]) / width) ** 2)
    return np.broadcast_to(heights, len(times)) @ shapes


def ecg(times=BEATS, heights=1.0, width=0.012, rate=360):
    waves = bumps(times - 0.17, 0.12, 0.025, rate) + bumps(times + 0.26, 0.35, 0.045, rate)
    return bumps(times, heights, width, rate) + waves + np.random.default_rng(0).normal(0, 0.01, len(waves))


def find(*leads, rate=360, **options):
    names = tuple(f"lead-{number}" for number in range(len(leads)))
    return Qrs(**options).find(Recording(np.array(leads, np.float32), rate, names)) / rate


def assert_at(found, expected=BEATS):
    np.testing.assert_allclose(found, expected, atol=0.011, rtol=0)


@pytest.mark.parametrize("rate", [100, 128, 250, 360, 1000])
@pytest.mark.parametrize(("height", "width"), [(1, 0.012), (-1, 0.012), (-2, 0.035)])
def test_narrow_negative_and_wide_complexes_at_any_rate(rate, height, width):
    assert_at(find(ecg(BEATS, height, width, rate), rate=rate))


@pytest.mark.parametrize("per_minute", [25, 220])
def test_slow_and_fast_hearts(per_minute):
    beats = np.arange(0.5, 39.7, 60 / per_minute)
    assert_at(find(ecg(beats)), beats)


def test_a_paced_beat_is_one_beat_and_not_its_spike():
    assert_at(find(ecg(BEATS, -1.5, 0.03) + bumps(BEATS - 0.07, 2, 0.001)))


@pytest.mark.parametrize("rate", [100, 360])
@pytest.mark.parametrize("delay", [0.28, 0.4])
@pytest.mark.parametrize(("height", "width"), [(1, 0.03), (2, 0.04), (-2, 0.04), (4, 0.05)])
def test_t_waves_taller_than_their_complexes_are_not_beats(rate, delay, height, width):
    lead = bumps(BEATS[:-1], rate=rate) + bumps(BEATS[:-1] + delay, height, width, rate)
    assert_at(find(lead + np.random.default_rng(0).normal(0, 0.01, len(lead)), rate=rate), BEATS[:-1])


@pytest.mark.parametrize("rate", [100, 360])
def test_wide_beats_as_early_as_a_t_wave_are_beats(rate):
    normal = np.arange(0.5, 39, 1.5)
    wide = bumps(normal + 0.42, -2, 0.02, rate) + bumps(normal + 0.47, -0.8, 0.03, rate)
    assert_at(find(ecg(normal, rate=rate) + wide, rate=rate), np.sort(np.r_[normal, normal + 0.42]))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("early", "late"), [(1, -0.7), (0.4, -1)])
def test_a_complex_that_an_end_cuts_counts_if_its_middle_is_inside(backwards, early, late):
    lead = bumps(BEATS - 0.018, early) + bumps(BEATS + 0.018, late)
    for inside in (-0.05, -0.035, -0.025, 0.025, 0.035, 0.05):
        piece = lead[round((BEATS[1] - inside) * 360) : 3600]
        assert len(find(piece[::-1] if backwards else piece)) == 10 + (inside > 0)


def test_a_fast_regular_rhythm_is_told_from_the_noise_that_it_barely_exceeds():
    beats = np.arange(0.2, 39.9, 0.36)
    found = find(bumps(beats) + np.random.default_rng(0).normal(0, 0.25, 40 * 360))
    assert len(match(beats, found)) > 0.95 * max(len(beats), len(found))


@pytest.mark.parametrize("noise", [0.02, 0.08])
def test_a_noisy_pause_gives_next_to_no_beats(noise):
    paused = np.delete(BEATS, range(20, 35))
    found = find(ecg(paused) + np.random.default_rng(1).normal(0, noise, 40 * 360))
    assert len(match(paused, found)) == len(paused) >= len(found) - 1


def test_offset_wander_and_hum_change_nothing():
    time = np.arange(40 * 360) / 360
    assert_at(find(ecg() + 200 + np.sin(1.5 * time) + 0.3 * np.sin(2 * np.pi * 50 * time)))


def test_beats_with_r_as_large_as_s_are_all_aligned_on_one_of_them():
    depths = np.random.default_rng(0).uniform(0.9, 1.6, len(BEATS))
    assert np.ptp(find(ecg() - bumps(BEATS + 0.04, depths)) - BEATS) < 0.01


def test_peaks_are_placed_on_the_first_lead_that_is_usable():
    assert_at(find(ecg(), 3 * ecg(BEATS + 0.04)))
    assert_at(find(0 * ecg(), ecg(BEATS + 0.04)), BEATS + 0.04)


def test_a_faint_beat_in_a_gap_is_found_and_a_pause_stays_empty():
    heights = np.where(np.arange(len(BEATS)) == 20, 0.22, 1)
    assert_at(find(bumps(BEATS, heights)))
    paused = np.delete(BEATS, range(20, 35))
    assert_at(find(ecg(paused)), paused)


def test_a_weak_peak_between_two_beats_is_dropped_and_a_strong_one_kept():
    between = BEATS[[20]] + 0.42
    assert_at(find(ecg() + bumps(between, 0.55)))
    assert_at(find(ecg() + bumps(between, 1.1)), np.sort(np.r_[BEATS, between]))


@pytest.mark.parametrize("options", [{"threshold": 0.8}, {"min_interval": 0.5}])
def test_options_can_rule_out_small_early_beats(options):
    beats = np.arange(0.5, 39, 1.2)
    lead = ecg(beats) + bumps(beats + 0.45, 0.6)
    assert len(find(lead)) == 2 * len(beats)
    assert_at(find(lead, **options), beats)


@pytest.mark.parametrize("fault", ["noise", "flat", "rail"])
def test_leads_that_fail_in_turn_cover_for_each_other(fault):
    leads = np.array([ecg(), -0.5 * ecg()])
    for stretch in (leads[0, 2000:5000], leads[1, 8000:11000]):
        stretch[:] = {"noise": np.random.default_rng(0).normal(0, 2, 3000), "flat": 0, "rail": 5}[fault]
    assert_at(find(*leads))


def test_one_good_lead_among_eleven_of_noise_is_enough():
    assert_at(find(*np.random.default_rng(0).normal(0, 1, (11, 40 * 360)), ecg()))


@pytest.mark.parametrize("leads", [1, 2, 12])
def test_noise_and_hum_give_next_to_no_beats(leads):
    white = np.random.default_rng(leads).normal(0, 0.3, (leads, 600 * 360))
    hum = np.sin(2 * np.pi * 50.1 * np.arange(white.shape[1]) / 360) + white / 30
    for signal in (white, white.cumsum(1) / 10, hum, 0 * white + 3.3):
        assert len(find(*signal)) <= 10


def test_a_day_takes_little_memory_and_loses_no_beat():
    day = Recording(np.tile(np.array([ecg(), -ecg()], np.float32), 2160), 360, ("II", "V1"))
    tracemalloc.start()
    try:
        peaks, (_, most) = Qrs().find(day), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert most < 30e6
    assert_at(peaks / 360, (40 * np.arange(2160)[:, None] + BEATS).ravel())


@pytest.mark.parametrize("shifts", [(-1, 1), (1, -1)])
def test_a_beat_that_two_stretches_place_differently_is_kept_once(shifts):
    signal, moves = np.zeros((1, 6000), np.float32), iter(shifts)
    signal[0, [1000, 3000, 5000]] = 1
    peaks = find_in_stretches(lambda stretch: np.flatnonzero(stretch) + next(moves), signal, 100, 30)
    np.testing.assert_allclose(peaks, [1000, 3000, 5000], atol=1)


@pytest.mark.parametrize(("length", "step"), [(1, 1), (50, 1), (1001, 4), (1024, 11)])
def test_the_matrix_filter_equals_a_convolution(length, step):
    rng = np.random.default_rng(0)
    taps, signal = rng.normal(size=37), rng.normal(size=(2, length))
    expected = fftconvolve(np.pad(signal, ((0, 0), (18, 18)), "edge"), taps[None, ::-1], "valid")
    np.testing.assert_allclose(Fir(taps, step)(signal), expected[:, ::step], atol=1e-4)


def test_a_dropped_peak_does_not_drop_another():
    peaks, heights = np.array([-1, 16, 0, 8, 26, 40]), np.array([9, 1, 3, 2, 1, 9])
    assert keep_apart(peaks, heights, least=10, length=40).tolist() == [0, 16, 26]


def test_thresholds_count_as_whole_record_features():
    assert WHOLE_RECORD in Qrs().needs()


def test_the_benchmark_pairs_each_beat_and_peak_once():
    offsets = match(np.array([1.0, 2, 3, 3.2]), np.array([0.9, 1.05, 2.16, 3.1]))
    np.testing.assert_allclose(offsets, [-0.1, 0.1])


@pytest.mark.parametrize("name", ["106", "108", "119", "207", "208"])
def test_hard_mitdb_records_whole_resampled_and_cut(real_data, name):
    case = Case.read(name)
    whole = score(Qrs().find, [case])
    assert whole.error < 0.012 and np.median(np.abs(whole.offsets)) < 0.006
    assert score(Qrs().find, case.resampled(100).pieces(10)).error < 0.02


@pytest.mark.parametrize("folder", ["ptb-xl", "brugada-huca", "ecg-arrhythmia"])
def test_limb_and_chest_leads_of_real_records_give_the_same_beats(real_data, folder):
    beats = agreed = 0
    for header in sorted((real_data / folder).rglob("*.hea"))[:20]:
        record = wfdb.read_record(header.with_suffix(""), layout="uniform", resolution=32)
        limbs, chest = (find(*half, rate=record.metadata.fs) for half in np.split(record.signals.values.T, 2))
        assert len(limbs) >= 5
        beats, agreed = beats + max(len(limbs), len(chest)), agreed + len(match(limbs, chest))
    assert agreed > 0.98 * beats


@pytest.mark.parametrize("rate", [100, 360])
@pytest.mark.parametrize(("name", "beats"), [("JS00148", 7), ("JS00199", 9)])
def test_a_real_lead_with_tall_t_waves_gives_the_beats_of_all_twelve(real_data, name, beats, rate):
    recording = read(real_data / f"challenge-2021/training/chapman_shaoxing/g1/{name}.hea", rate)
    alone = find(recording.signal[LEADS.index("V3")], rate=rate)
    assert len(alone) == len(match(find(*recording.signal, rate=rate), alone)) == beats


@pytest.mark.parametrize(("name", "beats"), [("JS00137", 12), ("HR17826", 11)])
def test_a_real_wide_beat_inside_an_ordinary_interval_is_kept(real_data, name, beats):
    (header,) = (real_data / "challenge-2021").rglob(f"{name}.hea")
    assert len(Qrs().find(read(header, 360))) == beats


def test_single_leads_of_real_records_agree_with_all_twelve(real_data):
    headers = sorted((real_data / "challenge-2021").rglob("*.hea"))[::24]
    total = sum((result for header in headers for _, result in lead_scores(read(header, 100))), Score())
    assert total.beats > 20_000 and total.error < 0.006
