import numpy as np
import pytest

from ecgfed_core.data.recording import Annotations
from ecgfed_plugins.shared.signal.beats import cut_beats

RATE, LAGS = 100.0, (1, 2, 3, 4)
IRREGULAR = np.random.default_rng(0).integers(40, 120, 300)
NOISE = np.random.default_rng(1).normal(0, 0.02, 30_000).astype(np.float32)


def peaks_of(intervals):
    return 100 + np.cumsum([0, *intervals])


def pattern_of(peaks, lead=NOISE, rate=RATE):
    return cut_beats(lead[None], rate, Annotations(peaks, np.zeros_like(peaks)), 1, 1, pad=True).pattern


def best_lag(items, alike):
    return max(np.mean([alike(*pair) for pair in zip(items, items[lag:], strict=False)]) for lag in LAGS)


def test_one_beat_by_hand():
    peaks = peaks_of(IRREGULAR)
    around = IRREGULAR[149 - 32 : 149 + 33] / RATE
    slopes = [
        NOISE[peak - 23 : peak - 6] - NOISE[peak - 25 : peak - 8] for peak in peaks[150 - 16 : 150 + 17]
    ]
    expected = [
        IRREGULAR[148] / RATE,
        np.percentile(around, 80, method="nearest"),
        best_lag(around, lambda one, other: np.exp(-((np.log(one / other) / 0.06) ** 2))),
        best_lag(slopes, lambda one, other: np.corrcoef(one, other)[0, 1]),
    ]
    np.testing.assert_allclose(pattern_of(peaks)[150], expected, atol=1e-4)


@pytest.mark.parametrize("cycle", [[80], [50, 110], [80, 50, 110], [50, 50, 50, 150]])
def test_a_cycle_of_intervals_repeats(cycle):
    assert pattern_of(peaks_of(cycle * 80))[40, 2] == 1


def test_fibrillation_repeats_in_neither_way_and_an_irregular_sinus_rhythm_in_its_p_waves():
    peaks, lead = peaks_of(IRREGULAR), NOISE.copy()
    assert pattern_of(peaks)[:, 2:].max() < 0.3
    lead[peaks[:, None] + np.arange(-21, -12)] += 0.2 * np.hanning(9)
    assert pattern_of(peaks, lead)[:, 3].min() > 0.7


@pytest.mark.parametrize("rate", [50.0, 2000.0])
@pytest.mark.parametrize("peaks", [[], [0], [3, 3, 8]])
def test_any_peaks_on_a_short_flat_line_give_a_finite_row_each(peaks, rate):
    pattern = pattern_of(np.array(peaks, np.int64), np.zeros(9, np.float32), rate)
    assert pattern.shape == (len(peaks), 4) and pattern.dtype == np.float32 and np.isfinite(pattern).all()
