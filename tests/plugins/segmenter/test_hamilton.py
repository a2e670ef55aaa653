import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.peaks import Case, plain_biosppy, score
from ecgfed_core.contracts import WHOLE_RECORD
from ecgfed_core.data.recording import Recording
from ecgfed_core.errors import UnusableRecordError
from ecgfed_core.testing import SegmenterSuite
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.segmenter.hamilton import Hamilton

RATE = 360
BEATS = np.arange(200, 7000, 400)


class TestHamilton(SegmenterSuite):
    plugin = Hamilton()


def bumps(peaks, height=1.0, width=4):
    return height * np.exp(-0.5 * ((np.arange(20 * RATE) - peaks[:, None]) / width) ** 2).sum(0)


def find(lead, rate=RATE, **options):
    return Hamilton(**options).find(Recording(np.array([lead], np.float32), rate, ("II",))).tolist()


@pytest.mark.parametrize(
    ("leads", "option", "row"),
    [(("V1", "MLII"), None, 1), (("V5", "V2"), None, 0), (("II", "aVF"), "AVF", 1)],
)
def test_reads_the_chosen_lead_else_ii_else_the_first(leads, option, row):
    recording = Recording(np.array([bumps(BEATS), bumps(BEATS + 100)], np.float32), RATE, leads)
    assert Hamilton(lead=option).leads_used(recording) == (leads[row],)
    assert Hamilton(lead=option).find(recording).tolist() == list(BEATS + 100 * row)


def test_a_missing_lead_or_too_low_a_rate_makes_a_record_unusable():
    with pytest.raises(UnusableRecordError, match="no usable lead V6"):
        Hamilton(lead="v6").find(sample_recording())
    with pytest.raises(UnusableRecordError, match="more than 50 Hz"):
        Hamilton().find(replace(sample_recording(), rate=50))


def test_an_empty_band_is_refused():
    with pytest.raises(ValidationError, match="low must be below high"):
        Hamilton(low=12, high=11)


@pytest.mark.parametrize("options", [{"threshold": 0.8}, {"min_interval": 0.5}])
def test_options_can_rule_out_small_early_beats(options):
    early = BEATS[2::4] + 150
    lead = bumps(BEATS) + bumps(early, 0.6)
    assert find(lead) == sorted([*BEATS, *early])
    assert find(lead, **options) == list(BEATS)


def test_equalizing_keeps_a_beat_much_larger_than_the_rest():
    lead = bumps(BEATS) + bumps(BEATS[[10]], 4)
    assert find(lead) == list(BEATS)
    assert BEATS[10] not in find(lead, equalize=False)


def test_alignment_keeps_to_the_r_wave_where_biosppy_flips_to_s():
    lead = bumps(BEATS) - bumps(BEATS + 14, 0.7) - bumps(BEATS[::3] + 14, 0.8)
    np.testing.assert_allclose(find(lead), BEATS, atol=2)
    assert np.ptp(find(lead, align=False) - BEATS) > 10


@pytest.mark.parametrize("rate", [100, 257.3, 1000])
@pytest.mark.parametrize("seconds", [0.5, 1, 1.01, 2.5, 9])
def test_short_and_odd_signals_give_valid_peaks(rate, seconds):
    index = np.arange(round(seconds * rate))
    noise = np.random.default_rng(0).normal(size=len(index))
    for lead in (index / 50, index % 2, index == 0, index == index[-1], index > len(index) / 2, noise):
        peaks = find(lead, rate)
        assert peaks == sorted(set(peaks) & set(index))
    assert find(np.full(len(index), 3.3), rate) == []


def test_a_long_record_has_no_seams():
    expected = (20 * RATE * np.arange(20)[:, None] + BEATS - 200).ravel()[1:]
    assert find(np.tile(np.roll(bumps(BEATS), -200), 20)[100:-100]) == list(expected - 100)


def test_biosppy_is_imported_late_and_opens_no_window():
    code = (
        "import sys, numpy\n"
        "from ecgfed_core.data.recording import Recording\n"
        "from ecgfed_plugins.segmenter.hamilton import Hamilton\n"
        "assert not {'biosppy', 'scipy'} & sys.modules.keys()\n"
        "Hamilton().find(Recording(numpy.ones((1, 900), 'f'), 360, ('II',)))\n"
        "assert 'biosppy' in sys.modules and 'tkinter' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_thresholds_count_as_whole_record_features():
    assert WHOLE_RECORD in Hamilton().needs()


def test_finds_the_ventricular_beats_that_plain_biosppy_misses(real_data):
    cases = [next(Case.read("208").pieces(600))]
    assert score(Hamilton().find, cases).error < 0.02 < score(plain_biosppy, cases).error
