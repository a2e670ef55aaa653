import numpy as np

from ecgfed_core.data.recording import Annotations, Recording
from ecgfed_core.testing import SegmenterSuite
from ecgfed_plugins.segmenter.annotation import Annotation


class TestAnnotation(SegmenterSuite):
    plugin = Annotation()


def segment(peaks, length=1000):
    marks = Annotations(np.array(peaks), np.arange(len(peaks)))
    return Annotation().segment(Recording(np.arange(length, dtype=np.float32)[None], 100.0, ("II",), marks))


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
