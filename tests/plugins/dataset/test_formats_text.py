import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ecgfed_core.data.leads import DERIVED, STANDARD_LEADS
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.dataset.formats import NeedsOptionError, ReadOptions, read_recording
from ecgfed_plugins.dataset.formats.text import body

SIGNAL = sample_recording().signal[:, :1440].round(3)
MV = ReadOptions(360, "mV")
NAMED = ReadOptions(360, "mV", ["mlii", "v1"])


def rows(pattern, signal=SIGNAL):
    """A line for each sample, from its number `n`, its time `t` and its leads `a` and `b`."""
    return "".join(
        pattern.format(n=n, t=n / 360, a=a, b=b) + "\n" for n, (a, b) in enumerate(signal.T.tolist())
    )


PLAIN = rows("{a:.3f},{b:.3f}")
TIMED = rows("{t:.3f},{a:.3f},{b:.3f}")


@pytest.fixture
def read(tmp_path):
    def call(text, read_options=None, **arguments):
        (tmp_path / "ecg.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_recording(tmp_path / "ecg.csv", read_options, **arguments)

    return call


SAME = {
    "header": ("II,V1\n" + PLAIN, MV),
    "no header": (PLAIN, NAMED),
    "index without header": (rows("{n},{a:.3f},{b:.3f}"), NAMED),
    "names that say nothing": ("ch1,ch2\n" + PLAIN, NAMED),
    "numbered columns": (",0,1,2\n" + rows("{n},{t:.3f},{a:.3f},{b:.3f}"), NAMED),
    "windows": ("\ufeffmlii,v1\r\n" + PLAIN.replace("\n", "\r\n"), MV),
    "tabs": ("ECG II\tLead_V1\n" + PLAIN.replace(",", "\t"), MV),
    "decimal commas": ("II;V1\n" + PLAIN.replace(",", ";").replace(".", ","), MV),
    "quoted decimal commas": ("II,V1\n" + rows('"{a:.3f}","{b:.3f}"').replace(".", ","), MV),
    "spaces": ("# time (s)  Lead II (mV)  Lead V1 (mV)\n" + rows("  {t:8.3f} {a:8.3f} {b:8.3f} "), None),
    "spaces and decimal commas": (rows("{a:.3f} {b:.3f}").replace(".", ","), NAMED),
    "trailing separators": ("II,V1,\n" + PLAIN.replace("\n", ",\n") + ",,\n\n", MV),
    "minus signs": ("II,V1\n" + PLAIN.replace("-", "\u2212"), MV),
    "footer": ("II,V1\n" + PLAIN + "\nExported on 2024-03-05\n", MV),
    "row names from R": ('"II","V1"\n' + rows('"{n}",{a:.3f},{b:.3f}'), MV),
    "other channels": ("Resp,II,note,V1,HR\n" + rows("{b:.1f},{a:.3f},calm,{b:.3f},60"), MV),
    "seconds": ("time (s),II (mV),V1 [mV]\n" + TIMED, None),
    "milliseconds": ("time_ms,II_uV,V1_µV\n" + rows("{t:.3f},{a:.3f},{b:.3f}").replace(".", ""), None),
    "row of units": ("'Time','MLII','V1'\n's','mV','mV'\n" + TIMED, None),
    "timestamps": ("when,II (mV),V1 (mV)\n" + rows("2024-03-05 10:00:{t:06.3f},{a:.3f},{b:.3f}"), None),
    "titles": (
        "Resting ECG,\nAge,54\nFilter: 0.05-150 Hz\nSample rate (Hz),360\n10 mm/mV\nUnits: mV\n\nII,V1\n"
        + PLAIN,
        None,
    ),
    "title without header": (
        "Export at 0.36 kHz, in millivolts\nAge,54\n" + PLAIN,
        ReadOptions(leads=["II", "V1"]),
    ),
    "the file knows better": ("time (s),II (mV),V1 (mV)\n" + TIMED, ReadOptions(500, "uV", ["I", "V6"])),
    "a unit that amplitudes disprove": ("II (V),V1 (V)\n" + PLAIN, MV),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_recording(read, form):
    recording = read(*SAME[form])
    assert (recording.rate, recording.leads, recording.signal.dtype) == (360, ("II", "V1"), np.float32)
    np.testing.assert_allclose(recording.signal, SIGNAL, atol=1e-6)


def test_one_column_with_decimal_commas_and_a_blank_line(read):
    lines = rows("{a:.3f}").replace(".", ",").splitlines()
    lines[7] = ""
    recording = read("Sample Rate,360 hertz\nUnit,mV\n\n" + "\n".join(lines), ReadOptions(leads=["I"]))
    np.testing.assert_allclose(recording.signal[0], np.where(np.arange(1440) == 7, np.nan, SIGNAL[0]))


ASKS = {
    "nothing stated": ("II,V1\n" + PLAIN, None, "rate"),
    "time in no unit": ("time,II (mV),V1 (mV)\n" + TIMED, None, "rate"),
    "a filter is no rate": ("Notch 50 Hz\nHeart rate: 60\nII (mV),V1 (mV)\n" + PLAIN, None, "rate"),
    "two rates": ("fs = 500\ntime (s),II (mV),V1 (mV)\n" + TIMED, None, "rate"),
    "seconds called milliseconds": ("time (ms),II (mV),V1 (mV)\n" + TIMED, None, "rate"),
    "no unit": ("II,V1\n" + PLAIN, ReadOptions(360), "units"),
    "a gain is no unit": ("Gain: 10 mm/mV\nResolution 4.88 uV\nII,V1\n" + PLAIN, ReadOptions(360), "units"),
    "too small": ("II,V1\n" + PLAIN, ReadOptions(360, "uV"), "units"),
    "too large": ("II (mV),V1 (mV)\n" + PLAIN.replace(".", ""), ReadOptions(360), "units"),
    "no names": (PLAIN, MV, "leads"),
    "too few names": (PLAIN, ReadOptions(360, "mV", ["II"]), "leads"),
}


@pytest.mark.parametrize("case", ASKS)
def test_what_is_not_stated_is_asked_for(read, case):
    text, read_options, option = ASKS[case]
    with pytest.raises(NeedsOptionError, match=rf"ecg\.csv .* --set dataset\.{option}=") as caught:
        read(text, read_options)
    assert caught.value.option == option and "--set" not in caught.value.problem


THOUSANDS = "".join(f"{a * 1500:,.0f};{b * 1500:,.0f}\n" for a, b in SIGNAL.T)
UNUSABLE = {
    "empty": ("", "empty file"),
    "prose": ("Seen on 5 March.\nWell.\n", "not a table"),
    "header only": ("II,V1\n", "not a table"),
    "UTF-16": (("II,V1\n" + PLAIN).encode("utf-16"), "Save it as UTF-8"),
    "other measurements": ("age,weight\n" + PLAIN, "no ECG leads: .*age, weight"),
    "a row for each lead": ("\n".join(",".join(map(str, lead)) for lead in SIGNAL), "a row for each sample"),
    "repeated lead": ("II,MLII\n" + PLAIN, "repeated lead"),
    "too few names": ("I,II\n" + rows("{a},{b},{a},{b}"), "2 names for 4 columns"),
    "a word too many": ("Sample no II V1\n" + rows("{n} {a} {b}"), "4 names for 3 columns"),
    "garbled cell": ("II,V1\n" + PLAIN + "0.1x,0.2\n" + PLAIN, r"sample 1441 .*0\.1x"),
    "shifted row": ("II,V1\n" + PLAIN + "0,1,0.2\n" + PLAIN, "sample 1441"),
    "thousands commas": ("II;V1\n" + THOUSANDS, "may be thousands"),
    "thousands points": ("II;V1\n" + THOUSANDS.replace(",", "."), "may be thousands"),
    "two recordings": ("time (s),II,V1\n" + TIMED + TIMED, "time goes back at sample 1441"),
    "a leap in time": ("time (s),II,V1\n" + TIMED + "1e9,0,0\n", "mostly gaps"),
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_unusable_files_say_why(read, case):
    with pytest.raises(UnusableRecordError, match=UNUSABLE[case][1]):
        read(UNUSABLE[case][0], MV)


def test_gaps_keep_their_place_across_blocks(read, monkeypatch):
    monkeypatch.setattr(body, "BLOCK_VALUES", 600)
    cells, expected = [line.split(",") for line in TIMED.splitlines()], SIGNAL.copy()
    for row, gap in zip((0, 199, 200, 700, 900), ("", "NaN", "lead off", "inf", "#DIV/0!"), strict=True):
        cells[row][1], expected[0, row] = gap, np.nan
    cells[300][0] = ""
    del cells[1000:1010]
    expected[:, 1000:1010] = np.nan
    recording = read("time (s),II (mV),V1 (mV)\n" + "\n".join(map(",".join, cells)))
    assert recording.rate == 360
    np.testing.assert_allclose(recording.signal, expected)


def test_a_clock_runs_past_midnight(read):
    times = [f"23:59:{58 + n / 360:06.3f}" if n < 720 else f"00:00:{n / 360 - 2:06.3f}" for n in range(1440)]
    recording = read("time,II (mV)\n" + "".join(f"{t},{a}\n" for t, a in zip(times, SIGNAL[0], strict=True)))
    assert (recording.rate, recording.signal.shape) == (360, (1, 1440))


def test_a_limit_reads_only_the_start(read):
    assert read("II,V1\n" + PLAIN + "0.1x,0\n" + PLAIN, MV, limit=1000).signal.shape == (2, 1000)


def twelve(order=range(12), railed=()):
    first, second = np.roll(SIGNAL[1], 5), SIGNAL[0]
    limbs = [first, second, *(a * first + b * second for a, b in DERIVED.values())]
    leads = np.array([*limbs, *(np.roll(second, 9 * shift) for shift in range(6))])
    leads[list(railed)] = 5
    return "".join(",".join(f"{value:.3f}" for value in row) + "\n" for row in leads[list(order)].T)


@pytest.mark.parametrize("railed", [(), (0,), (2, 3, 8)])
def test_twelve_columns_that_obey_the_relations_are_the_standard_leads(read, railed):
    assert read(twelve(railed=railed), MV).leads == STANDARD_LEADS


@pytest.mark.parametrize(
    ("order", "message"),
    [([1, 0, *range(2, 12)], "look like II, I, III,"), ([*range(6, 12), *range(6)], r"its 12 leads\. Use")],
)
def test_twelve_columns_in_another_order_are_not(read, order, message):
    with pytest.raises(NeedsOptionError, match=message):
        read(twelve(order), MV)


def test_real_exports(real_data):
    muse = real_data / "exports/MUSE_20180111_155115_19000.csv"
    recording = read_recording(muse, ReadOptions(500, "uV"))
    assert recording.leads == STANDARD_LEADS
    np.testing.assert_allclose(recording.signal.T, np.loadtxt(muse, delimiter=",") / 1000, rtol=1e-6)

    railed = real_data / "exports/challenge-2011/1003574.txt"
    with pytest.raises(NeedsOptionError, match="look like I, II, III, aVR, aVF, aVL"):
        read_recording(railed, ReadOptions(500, 200))
    recording = read_recording(
        railed,
        ReadOptions(500, 200, ["I", "II", "III", "aVR", "aVF", "aVL", "V1", "V2", "V3", "V4", "V5", "V6"]),
    )
    np.testing.assert_allclose(recording.signal.T, np.loadtxt(railed, delimiter=",")[:, 1:] / 200, rtol=1e-6)
    with pytest.raises(UnusableRecordError, match="flat"):
        read_recording(railed.with_stem("1002603"), ReadOptions(500, 200))


PIECES = [
    *',;\t "\n\n\n',
    "0",
    "1",
    "-0.5",
    "2,5",
    "1e99",
    "inf",
    "II",
    "V1",
    "time (s)",
    "mV",
    "9:59",
    "500 Hz",
]


@pytest.mark.filterwarnings("error")
@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=40), st.integers(1, 30), st.sampled_from([None, NAMED]))
def test_any_text_gives_a_recording_or_a_plain_error(read, pieces, repeats, read_options):
    try:
        recording = read("".join(pieces) * repeats, read_options)
    except EcgfedError:
        return
    assert len(recording.signal) == len(recording.leads) and not np.isinf(recording.signal).any()


def test_given_leads_that_the_signal_contradicts_are_refused(real_data):
    chapman = next((real_data / "exports").rglob("MUSE*.csv"))
    swapped = (*STANDARD_LEADS[:4], "aVF", "aVL", *STANDARD_LEADS[6:])
    assert read_recording(chapman, ReadOptions(500, "uV", STANDARD_LEADS)).leads == STANDARD_LEADS
    with pytest.raises(NeedsOptionError, match="another order: I, II, III, aVR, aVL, aVF"):
        read_recording(chapman, ReadOptions(500, "uV", swapped))
