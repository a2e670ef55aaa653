import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ecgfed_core.data.recording import Annotations
from ecgfed_plugins.shared.signal.beats import SPURIOUS, cut_beats, match_peaks


def segment(peaks, length=1000, pad=False):
    marks = Annotations(np.array(peaks), np.arange(len(peaks)))
    return cut_beats(np.arange(length, dtype=np.float32)[None], 100.0, marks, 99, 201, pad)


def test_only_whole_windows_are_kept_and_edge_beats_still_give_rhythm():
    beats = segment([98, 99, 299, 799, 800])
    assert beats.labels.tolist() == [1, 2, 3]
    assert beats.signal[0, 0].tolist() == list(range(300)) and beats.signal[2, 0, -1] == 999
    np.testing.assert_allclose(beats.rr, [[0.01, 2], [2, 5], [5, 0.01]], rtol=1e-5)


def test_means_cover_10_beats_100_beats_and_the_record():
    intervals = np.random.default_rng(0).integers(50, 150, 300)
    beats = segment(100 + np.cumsum(np.r_[0, intervals]), length=40_000)
    expected = [intervals[145:155].mean(), intervals[100:200].mean(), intervals.mean()]
    np.testing.assert_allclose(beats.rr_means[150] * 100, expected, rtol=1e-5)


def test_a_lone_beat_gets_a_plain_rhythm():
    assert segment([500]).rr.tolist() == [[1, 1]]


@given(st.integers(1, 700), st.data())
def test_padding_keeps_r_in_its_place(length, data):
    peak = data.draw(st.integers(0, length - 1))
    expected = np.pad(np.arange(length), (99, 201))[peak : peak + 300]
    np.testing.assert_array_equal(segment([peak], length, pad=True).signal[0, 0], expected)


def test_each_annotation_labels_its_nearest_peak_within_150_ms():
    marks = Annotations(np.array([100, 200, 300, 400]), np.array([0, 1, 2, 3]))
    labels, missed = match_peaks(np.array([95, 110, 215, 316, 700]), marks, rate=100)
    assert labels.tolist() == [0, SPURIOUS, 1, SPURIOUS, SPURIOUS] and missed.labels.tolist() == [2, 3]
    assert match_peaks(np.arange(0), marks, 100)[1].labels.tolist() == [0, 1, 2, 3]
