from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecgfed_core import UnusableRecordError, load_config
from ecgfed_core.contracts import STANDARD_LEADS, Recording
from ecgfed_plugins.shared.signal.windows import cut_windows
from tests.support import train

CONFIG = load_config({"task": "multilabel", "filter": "none"})


def record(samples=1000):
    return Recording(
        np.random.default_rng(0).normal(0, 0.3, (12, samples)).astype("f4"), 100.0, STANDARD_LEADS
    )


def without(recording, *leads):
    kept = [lead not in leads for lead in recording.leads]
    return replace(recording, signal=recording.signal[kept], leads=tuple(np.array(recording.leads)[kept]))


@given(st.integers(150, 7000))
def test_windows_cover_a_record_of_any_length(samples):
    recording = record(samples)
    windows, covered = cut_windows(recording, CONFIG, 1000, 2), np.zeros(samples + 1000, bool)
    for start, window in zip(windows.starts, windows.signal, strict=True):
        part = recording.signal[:, start : start + 1000]
        np.testing.assert_array_equal(window, np.pad(part, ((0, 0), (0, 1000 - part.shape[1]))))
        covered[start : start + 1000] = True
    assert (~covered[:samples]).sum() <= 20 and len(windows.starts) <= -(-samples // 1000)


def test_a_record_that_lacks_two_leads_is_used_and_says_so():
    recording = without(record(), "V2")
    recording.signal[-1] = 0
    windows = cut_windows(recording, CONFIG, 1000, 2)
    assert windows.notes == ["Used without lead V2", "Used without lead V6"]
    assert np.flatnonzero(~windows.signal[0].any(1)).tolist() == [7, 11]
    np.testing.assert_array_equal(windows.signal[0, 8], record().signal[8])


def test_a_limb_lead_is_derived_and_not_missed():
    windows = cut_windows(without(record(), "III", "aVR", "aVL", "aVF"), CONFIG, 1000, 0)
    np.testing.assert_allclose(windows.signal[0, 2], record().signal[1] - record().signal[0])
    assert not windows.notes


@pytest.mark.parametrize(("leads", "lacking"), [(None, ["V1", "V2", "V3"]), (["V1", "V2", "V3"], ["V1"])])
def test_too_many_missing_leads_leave_a_record_out(leads, lacking):
    with pytest.raises(UnusableRecordError, match="too few sound leads: V1 is absent"):
        cut_windows(without(record(), *lacking), CONFIG.model_copy(update={"leads": leads}), 1000, 2)


def test_a_window_with_a_long_gap_is_dropped():
    recording = record(3000)
    recording.signal[:, 1200:1700] = np.nan
    windows = cut_windows(recording, CONFIG, 1000, 2)
    assert windows.starts.tolist() == [0, 2000] and "Gaps" in windows.notes[0]


def test_a_single_label_run_can_read_whole_records():
    run = {"task": {"examples": "records"}, "dataset": {"task": "diagnosis", "patients": 120}, "rounds": 5}
    quick = {"transport": "plain", "runtime.workers": 1, "report": False, "partitioner.sites": 2}
    result = train(run, quick | {"train.learning_rate": 0.005, "train.batch_size": 8})
    assert (result.config.model.name, result.config.shape.samples) == ("strip_cnn", 1000)
    assert (
        result.metrics["test"]["balanced_accuracy"] > 0.6
        and np.sum(result.metrics["test"]["confusion"]) == 24
    )
