from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from ecgfed_core import load_config
from ecgfed_core.data.leads import STANDARD_LEADS, pick_leads
from ecgfed_core.data.recording import Annotations
from ecgfed_core.errors import UnusableRecordError
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.dataset.formats import read_recording
from ecgfed_plugins.shared.signal.prepare import prepare
from ecgfed_plugins.shared.signal.quality import lead_fault, looks_like_noise

CONFIG = load_config({"filter": "none"})
CLEAN = sample_recording()
BEATS = prepare(CLEAN, CONFIG).beats


def spoilt(value, where, lead=0):
    signal = CLEAN.signal.copy()
    signal[lead, where] = value
    return replace(CLEAN, signal=signal)


@pytest.mark.parametrize("rate", [128, 250, 500, 1000, 199.7])
def test_any_rate_gives_the_same_beats(rate):
    times = np.arange(int(19.99 * rate)) / rate
    signal = CubicSpline(np.arange(7200) / 360, CLEAN.signal + 5, axis=1)(times).astype(np.float32)
    marks = Annotations(np.rint(CLEAN.annotations.samples * rate / 360).astype(int), CLEAN.annotations.labels)
    beats = prepare(replace(CLEAN, signal=signal, rate=rate, annotations=marks), CONFIG).beats
    np.testing.assert_array_equal(beats.labels, BEATS.labels)
    np.testing.assert_allclose(beats.samples, BEATS.samples, atol=1)
    np.testing.assert_allclose(beats.signal[:, 0, 99] - 5, BEATS.signal[:, 0, 99], atol=0.08)


def test_the_limb_leads_are_derived_as_a_device_does(real_data):
    twelve = read_recording(next((real_data / "ptb-xl").rglob("00001_lr.hea")))
    kept = [0, 1, *range(6, 12)]
    eight = replace(
        twelve, signal=twelve.signal[kept], leads=tuple(twelve.leads[row].lower() for row in kept)
    )
    np.testing.assert_allclose(
        list(pick_leads(eight, list(STANDARD_LEADS)).values()), twelve.signal, atol=0.003
    )


def test_a_short_gap_is_bridged():
    prepared = prepare(spoilt(np.nan, [0, 1000, 1001, 7199]), CONFIG)
    np.testing.assert_allclose(prepared.beats.signal, BEATS.signal, atol=0.06)
    assert prepared.notes == []


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.3])
def test_beats_beside_a_long_gap_are_dropped_and_the_rest_unharmed(value):
    prepared = prepare(spoilt(value, slice(2880, 3960)), CONFIG)
    kept = np.isin(BEATS.samples, prepared.beats.samples)
    assert not kept[(BEATS.samples > 2800) & (BEATS.samples < 4100)].any() and kept.sum() >= len(kept) - 6
    np.testing.assert_array_equal(prepared.beats.signal, BEATS.signal[kept])
    assert "gaps" in prepared.notes[0]


@pytest.mark.parametrize(
    ("recording", "reason"),
    [
        (spoilt(0.3, slice(None)), "flat lead"),
        (spoilt(5, slice(2000)), "railed lead"),
        (spoilt(np.linspace(-60, 60, 7200), slice(None)), "swamped lead"),
        (spoilt(0.3, slice(2000, None)), "mostly missing lead"),
        (spoilt(np.nan, slice(5000)), "mostly missing lead"),
        (replace(CLEAN, signal=CLEAN.signal[:, :400]), "too short"),
        (replace(CLEAN, signal=CLEAN.signal[:, :0]), "too short"),
        (replace(CLEAN, annotations=None), "no beats"),
    ],
)
def test_an_unusable_recording_has_its_reason(recording, reason):
    with pytest.raises(UnusableRecordError) as error:
        prepare(recording, CONFIG)
    assert error.value.reason == reason


def test_a_detector_gets_the_sound_leads_and_its_errors_are_kept():
    config = load_config({"filter": "none", "segmenter": "qrs"})
    assert prepare(CLEAN, config).found_on == ("II", "V1")
    assert prepare(spoilt(np.nan, slice(None), lead=1), config).found_on == ("II",)
    marks = CLEAN.annotations
    moved = Annotations(marks.samples + 140 * (np.arange(len(marks.samples)) == 5), marks.labels)
    prepared = prepare(replace(CLEAN, annotations=moved), config)
    assert prepared.missed.tolist() == [marks.labels[5]] and (prepared.beats.labels < 0).sum() == 1


def test_a_few_spikes_are_not_a_heart():
    signal = np.c_[CLEAN.signal[:, :3600], np.random.default_rng(0).normal(0, 0.01, (2, 40_000))]
    with pytest.raises(UnusableRecordError, match="too few beats"):
        prepare(
            replace(CLEAN, signal=signal.astype("f4"), annotations=None), load_config({"segmenter": "qrs"})
        )


def test_the_exports_judged_unacceptable_are_those_with_a_faulty_lead(real_data):
    folder = real_data / "exports/challenge-2011"
    signals = {
        path.stem: np.loadtxt(path, "f4", delimiter=",")[:, 1:].T / 200 for path in folder.glob("*.txt")
    }
    assert {name for name, leads in signals.items() if any(lead_fault(lead, 500) for lead in leads)} == {
        "1002603",
        "1003574",
    }


@pytest.mark.parametrize("segmenter", ["qrs", "hamilton"])
def test_noise_on_the_models_leads_is_refused_whatever_the_detector_finds(segmenter):
    noisy = replace(spoilt(np.random.default_rng(0).normal(0, 0.3, 7200), slice(None)), annotations=None)
    with pytest.raises(UnusableRecordError, match="noise"):
        prepare(noisy, load_config({"segmenter": segmenter}))


def test_bigeminy_is_not_noise():
    beat = BEATS.signal[0]
    assert not looks_like_noise(np.stack([beat, -np.roll(beat, 30)] * 5))


@pytest.mark.parametrize("name", ["00547_lr", "JS00001", "JS00383", "JS01019"])
def test_irregular_rhythms_are_not_noise(real_data, name):
    folder = real_data / ("ptb-xl" if name.endswith("_lr") else "ecg-arrhythmia")
    recording = read_recording(next(folder.rglob(f"{name}.hea")))
    assert len(prepare(recording, load_config({"segmenter": "qrs"})).peaks) > 8
