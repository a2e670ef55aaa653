import pickle
import tracemalloc

import edfio
import numpy as np
import pytest
import wfdb
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ecgfed_core.data.leads import STANDARD_LEADS
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.dataset.formats import (
    NeedsOptionError,
    ReadOptions,
    edf,
    find_recordings,
    fingerprint,
    read_recording,
    reading,
    wfdb_record,
)
from ecgfed_plugins.dataset.formats.channels import split_label

DIGITAL = np.rint(sample_recording().signal[:, :1440] * 200).astype("<i2")
SIGNAL = DIGITAL / 200


def write_wfdb(folder, name="rec", line="2 360 1440", gain="200/mV", leads=("MLII", "v1"), digital=DIGITAL):
    (folder / f"{name}.dat").write_bytes(digital.T.tobytes())
    signals = "".join(f"{name}.dat 16 {gain} 16 0 0 0 0 {lead}\n" for lead in leads)
    (folder / f"{name}.hea").write_text(f"{name} {line}\n{signals}")
    return folder / f"{name}.hea"


def annotate(header, samples, symbols, rate=None):
    marks = wfdb.Annotation(header.stem, "atr", np.array(samples), symbol=list(symbols), fs=rate)
    wfdb.write_annotations(header.with_suffix(".atr"), marks)


def write_edf(folder, unit="uV", labels=("ECG II", "ECG V1")):
    leads = [
        edfio.EdfSignal(lead * 1000, 360, label=label, physical_dimension=unit)
        for lead, label in zip(SIGNAL, labels, strict=True)
    ]
    brain = edfio.EdfSignal(np.arange(400.0), 100, label="EEG Fpz-Cz", physical_dimension="uV")
    edfio.Edf([brain, *leads], annotations=[edfio.EdfAnnotation(1, None, "start")]).write(folder / "rec.edf")
    return folder / "rec.edf"


def assert_is_the_signal(recording, expected=SIGNAL):
    assert (recording.rate, recording.leads, recording.signal.dtype) == (360, ("II", "V1"), np.float32)
    np.testing.assert_allclose(recording.signal, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["rec", "rec.hea", "rec.dat"])
def test_wfdb_by_any_of_its_names_and_in_blocks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(wfdb_record, "BLOCK_VALUES", 1000)
    folder = tmp_path / "ward [3] é"
    folder.mkdir()
    write_wfdb(folder)
    assert_is_the_signal(read_recording(folder / name, ReadOptions(500, "uV", ["I", "V6"])))


def test_wfdb_gaps_units_and_other_channels(tmp_path):
    digital, expected = np.array([DIGITAL[0], DIGITAL[0], DIGITAL[1]]), SIGNAL.copy()
    digital[0, 5], expected[0, 5] = -32768, np.nan
    header = write_wfdb(tmp_path, line="3 360", gain="0.2/uV", leads=("II", "RESP", "V1"), digital=digital)
    assert_is_the_signal(read_recording(header), expected)


def test_wfdb_defaults_are_not_taken_as_stated(tmp_path):
    header = write_wfdb(tmp_path, line="2", gain="0")
    for read_options, option in ((None, "rate"), (ReadOptions(360), "units")):
        with pytest.raises(NeedsOptionError) as caught:
            read_recording(header, read_options)
        assert caught.value.option == option
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert_is_the_signal(read_recording(header, ReadOptions(360, 200)))


def test_wfdb_leads_faster_than_the_frame_keep_their_rate(tmp_path):
    header = write_wfdb(tmp_path, line="2 180 720", digital=DIGITAL.reshape(2, -1, 2).transpose(2, 0, 1))
    header.write_text(header.read_text().replace(".dat 16", ".dat 16x2"))
    annotate(header, [50], "N")
    recording = read_recording(header)
    assert_is_the_signal(recording)
    assert recording.annotations.samples.tolist() == [100]


def test_wfdb_segments_are_one_recording(tmp_path):
    write_wfdb(tmp_path, "one")
    write_wfdb(tmp_path, "two")
    (header := tmp_path / "whole.hea").write_text("whole/2 2 360 2880\none 1440\ntwo 1440\n")
    assert find_recordings(tmp_path) == [header]
    assert_is_the_signal(read_recording(header), np.tile(SIGNAL, 2))
    before = fingerprint(header)
    write_wfdb(tmp_path, "two", digital=-DIGITAL)
    assert fingerprint(header) != before


def test_annotations_are_beats_inside_the_signal_and_once_each(tmp_path):
    annotate(header := write_wfdb(tmp_path), [20, 200, 600, 600, 1000, 2880], "+NVNAN", rate=720)
    marks = read_recording(header).annotations
    assert (marks.samples.tolist(), marks.labels.tolist()) == ([100, 300, 500], [0, 2, 1])


def test_every_beat_that_wfdb_defines_is_kept(tmp_path):
    from wfdb.io.annotation import ann_labels, is_qrs

    symbols = [label.symbol for label in ann_labels[1:] if label.symbol != '"']
    # WFDB counts a flutter wave as a QRS complex, and EC57 does not count it as a beat.
    beats = {label.symbol for label in ann_labels if is_qrs[label.label_store]} - {"!"}
    annotate(header := write_wfdb(tmp_path), 10 * np.arange(1, len(symbols) + 1), symbols)
    marks = read_recording(header).annotations
    classes = {symbols[at // 10 - 1]: "NSVFQ"[label] for at, label in zip(*vars(marks).values(), strict=True)}
    assert classes.keys() == beats
    assert [classes[symbol] for symbol in "Bnr?"] == list("NSVQ")


@pytest.mark.parametrize(
    ("label", "name", "unit"),
    [
        *((label, "-aVR", "") for label in ("-aVR", "ECG -aVR", "ECG--AVR", "ECG_-aVR", "- aVR", "(-)aVR")),
        *((label, "-aVR", "") for label in ("ECG\u2212aVR", "Lead \u2013aVR", "ECG (-aVR)", "aVRneg")),
        *((label, "-aVR", "") for label in ("minus aVR", "aVR (inverted)", "neg_aVR", "-Lead aVR")),
        *((label, "aVR", "") for label in ("ECG-aVR", "ECG - aVR", "Lead-aVR", "aVR-Ref", "aVR -Ref")),
        *((label, "-aVR", "") for label in ("aVR (-)", "aVR(-)", "ECG aVR [\u2212]", "aVR ( - )", "aVR-")),
        *((label, "-aVR", "") for label in ("aVR*-1", "aVR x (-1)", "-1*aVR", "aVR (reversed)", "aVR inv.")),
        *((label, "-aVR", "mV") for label in ("aVR(-) [mV]", "aVR- (mV)", "aVR (mV) (-)")),
        ("V-1", "V-1", ""),
        ("ECG -III (uV)", "-III", "uV"),
        ("-V1_mV", "-V1", "mV"),
        ("II -mV", "II", "mV"),
        ("I -II", "I -II", ""),
        ("Invasive BP", "Invasive BP", ""),
    ],
)
def test_a_sign_is_told_from_a_hyphen(label, name, unit):
    assert split_label(label) == (name, unit)


@pytest.mark.parametrize(
    ("labels", "signs"),
    [(("aVR (-)", "V1"), [-1, 1]), (("aVR(-)", "V1"), [-1, 1]), (("aVR [-]", "V1 [-]"), [1, 1])],
)
def test_a_dash_after_a_lead_is_a_sign_unless_every_lead_has_one(tmp_path, labels, signs):
    np.savetxt(tmp_path / "rec.csv", SIGNAL.T, "%.3f", ",", header=",".join(labels), comments="")
    for path in (
        tmp_path / "rec.csv",
        write_wfdb(tmp_path, leads=labels),
        write_edf(tmp_path, labels=labels),
    ):
        recording = read_recording(path, ReadOptions(360, "mV"))
        assert recording.leads == ("aVR", "V1")
        np.testing.assert_allclose(recording.signal, SIGNAL * np.c_[signs], atol=2e-3)


def test_a_negated_lead_is_turned_upright_in_every_format(tmp_path):
    expected = SIGNAL * [[-1], [1]]
    assert_is_the_signal(read_recording(write_wfdb(tmp_path, leads=("-II", "V1"))), expected)
    assert_is_the_signal(read_recording(write_edf(tmp_path, labels=("ECG -II", "ECG V1"))), expected)
    for header, separator, leads in (
        ("-II,V1", ",", None),
        ("ECG -II V1", " ", None),
        ("", ",", ["-ii", "V1"]),
    ):
        np.savetxt(tmp_path / "rec.csv", SIGNAL.T, "%.3f", separator, header=header, comments="")
        assert_is_the_signal(read_recording(tmp_path / "rec.csv", ReadOptions(360, "mV", leads)), expected)
    both = read_recording(write_wfdb(tmp_path, leads=("-II", "II")))
    assert both.leads == ("-II", "II")
    np.testing.assert_allclose(both.signal, SIGNAL, atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("line", ["rec 2 360 0", "rec.dat 2 360 1440", "rec 2 360 1440 05-May-2020 14:50:55"])
def test_odd_record_lines_are_read_without_a_warning(tmp_path, line):
    annotate(header := write_wfdb(tmp_path), [100, 400], "NV")
    header.write_text(header.read_text().replace("rec 2 360 1440", line))
    assert_is_the_signal(recording := read_recording(header))
    assert recording.annotations.samples.tolist() == [100, 400]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["length_zero.hea", "name_with_suffix.hea", "cabrera.edf"])
def test_one_real_signal_in_other_files(cases, name):
    clean, other = (read_recording(cases / "files" / file) for file in ("clean.hea", name))
    assert (other.rate, set(other.leads)) == (clean.rate, set(clean.leads))
    in_order = other.signal[[other.leads.index(lead) for lead in clean.leads]]
    np.testing.assert_allclose(in_order, clean.signal, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"line": "two 360"}, "broken header"),
        ({"line": "2 360 9999"}, "broken signal file"),
        ({"gain": "0" * 30_000}, "broken header"),
        ({"leads": ("ABP", "PLETH")}, "no ECG leads"),
        ({"line": "2 1000 6000000000"}, "too large"),
        ({"line": f"2 100 {32 * 86_400 * 100}"}, "too large"),
    ],
)
def test_unusable_wfdb(tmp_path, arguments, reason):
    with pytest.raises(UnusableRecordError) as caught:
        read_recording(write_wfdb(tmp_path, **arguments))
    assert caught.value.reason == reason


@pytest.mark.parametrize(
    ("line", "form", "message"),
    [
        ("2 360 100000000", "16", "broken signal file"),
        ("2 1 1000", "16x50000", "broken signal file"),
        ("2 1 10", "16x9999999", "19,999,998 samples in a frame"),
        ("2 360 1440", "16:99999999", "199,999,998 samples of skew"),
    ],
)
def test_no_room_is_made_for_samples_that_a_header_only_claims(tmp_path, line, form, message):
    header = write_wfdb(tmp_path, line=line)
    header.write_text(header.read_text().replace(".dat 16", f".dat {form}"))
    tracemalloc.start()
    with pytest.raises(UnusableRecordError, match=message):
        read_recording(header)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_only_the_start_of_an_endless_label_is_read():
    assert split_label("}" * 30_000) == ("}" * 100, "")


def test_a_signal_file_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 1000)
    with pytest.raises(UnusableRecordError, match="5,760 bytes, and the limit is 1,000"):
        read_recording(write_wfdb(tmp_path))


def test_a_long_record_needs_little_more_memory_than_its_signal(tmp_path, monkeypatch):
    monkeypatch.setattr(wfdb_record, "BLOCK_VALUES", 50_000)
    header = write_wfdb(tmp_path, line="2 360 1440000", digital=np.tile(DIGITAL, 1000))
    tracemalloc.start()
    signal = read_recording(header).signal
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * signal.nbytes


def test_edf_keeps_its_ecg_channels(tmp_path, monkeypatch):
    monkeypatch.setattr(edf, "BLOCK_VALUES", 1000)
    assert_is_the_signal(read_recording(write_edf(tmp_path)))
    assert read_recording(write_edf(tmp_path, labels=("EKG", "EKG"))).leads == ("EKG1", "EKG2")


def test_edf_without_a_unit_asks_for_one(tmp_path):
    with pytest.raises(NeedsOptionError, match="does not state its unit"):
        read_recording(path := write_edf(tmp_path, unit=""))
    assert_is_the_signal(read_recording(path, ReadOptions(units="µV")))


def test_interrupted_edf_is_not_joined_up(tmp_path):
    path = write_edf(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"EDF+C", b"EDF+D"))
    assert_is_the_signal(read_recording(path))
    path.write_bytes(path.read_bytes().replace(b"+3\x14\x14", b"+9\x14\x14"))
    with pytest.raises(UnusableRecordError, match="interrupted"):
        read_recording(path)


def test_recordings_are_found_and_litter_is_not(tmp_path):
    kept = ["a/1.CSV", "a/b/2.edf", "a/lost.dat", "a/muse.xml"]
    litter = "a/1.pdf a/1.png a/._1.csv .git/x.txt __MACOSX/a/1.csv Thumbs.db desktop.ini ~$1.csv README.txt"
    for name in [*kept, *litter.split(), "LICENSE.txt", "RECORDS", "SHA256SUMS.txt", "rec.xws"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
    annotate(header := write_wfdb(tmp_path), [5], "N")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_recordings(tmp_path) == [*(tmp_path / name for name in kept), header]
    assert find_recordings(tmp_path / "rec") == [header]
    with pytest.raises(UnusableRecordError, match=r"header \(\.hea\) is missing"):
        read_recording(tmp_path / "a/lost.dat")
    with pytest.raises(EcgfedError, match="absent does not exist"):
        find_recordings(tmp_path / "absent")


def test_the_fingerprint_follows_every_file_and_not_the_place(tmp_path):
    (tmp_path / "copy").mkdir()
    seen = [fingerprint(header := write_wfdb(tmp_path))]
    assert fingerprint(write_wfdb(tmp_path / "copy")) == seen[0]
    seen.append(fingerprint(write_wfdb(tmp_path, digital=-DIGITAL)))
    seen.append(fingerprint(write_wfdb(tmp_path, gain="100/mV")))
    for symbol in "NV":
        annotate(header, [5], symbol)
        seen.append(fingerprint(header))
    assert len(set(seen)) == 5


def test_real_records(real_data):
    recording = read_recording(real_data / "mitdb/114")
    assert recording.leads == ("V5", "II") and len(recording.annotations.samples) == 1879
    matlab = next(real_data.glob("ecg-arrhythmia/**/JS00001.hea"))
    recording = read_recording(matlab)
    assert (recording.rate, recording.leads) == (500, STANDARD_LEADS)
    expected = wfdb.read_record(matlab, layout="uniform").signals.values.T
    np.testing.assert_allclose(recording.signal, expected, rtol=1e-6)
    with pytest.raises(UnusableRecordError, match="broken header"):
        read_recording(next(real_data.glob("ecg-arrhythmia/**/JS01052.hea")))


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([".hea", ".dat", ".atr", ".edf", ".csv"]),
    st.integers(0, 1300),
    st.binary(max_size=30) | st.text("0123456789-. e\n", max_size=8).map(str.encode),
    st.booleans(),
)
def test_any_bytes_give_a_recording_or_a_plain_error(tmp_path, suffix, place, noise, cut):
    annotate(write_wfdb(tmp_path), [100, 400], "NV")
    np.savetxt(tmp_path / "rec.csv", SIGNAL.T[:100], "%.3f", ",", header="II,V1")
    path = write_edf(tmp_path).with_suffix(suffix)
    whole = path.read_bytes()
    place %= len(whole)
    path.write_bytes(whole[:place] + noise + (b"" if cut else whole[place + len(noise) :]))
    path = find_recordings(path)[0]
    assert fingerprint(path)
    try:
        recording = read_recording(path, ReadOptions(360, "mV"))
    except EcgfedError:
        return
    assert len(recording.signal) == len(recording.leads) and not np.isinf(recording.signal).any()
