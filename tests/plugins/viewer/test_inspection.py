import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ecgfed_core import Catalog, EcgfedError, load_config
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.prepare import resample
from ecgfed_core.data.recording import Annotations
from ecgfed_core.observer import Observer
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.dataset.formats import Hints
from ecgfed_plugins.viewer import inspect
from ecgfed_plugins.viewer.collection import Collection

CLEAN = sample_recording()


def spoilt(seed, lead, where, value):
    recording = sample_recording(seed)
    recording.signal[lead, where] = value
    return recording


def peaks_in(folder):
    with Path(folder, "peaks.csv").open(encoding="utf-8") as file:
        found = {}
        for row in csv.DictReader(file):
            found.setdefault(row["record"], []).append(int(row["sample"]))
        return found


def reasons(row):
    return [(remark.reason, remark.detail) for remark in row.remarks]


def test_verdicts_are_those_of_training(save):
    noise = np.random.default_rng(0).normal(0, 0.05, CLEAN.signal.shape).astype(np.float32)
    recordings = {
        "a/clean": CLEAN,
        "a/flat": spoilt(1, 0, slice(None), 0),
        "a/gap": spoilt(2, 0, slice(2000, 2400), np.nan),
        "a/lost": spoilt(3, 0, slice(None), np.nan),
        "a/other": spoilt(4, 1, slice(3000), 5),
        "b/noise": replace(CLEAN, signal=noise),
        "b/short": replace(CLEAN, signal=CLEAN.signal[:, :400]),
        "b/twin": CLEAN,
        "b/without": replace(sample_recording(5), leads=("V1", "V5")),
        "stray": sample_recording(6),
    }
    for name, recording in recordings.items():
        save(f"data/{name}.csv", recording)
    Path("data/b/broken.hea").write_text("broken 2 360 nonsense")

    rows = {row.record: row for row in inspect("data", "out")}
    cohort = load_cohort(load_config({}, data="data"), Observer())

    left_out = {Path(r.record).stem: r[2:] for r in cohort.remarks if r.left_out}
    assert len(left_out) == 7
    assert {Path(name).name: reasons(row)[0] for name, row in rows.items() if row.left_out} == left_out
    remarked = {Path(r.record).stem for r in cohort.remarks if not r.left_out}
    assert remarked == {"gap", "twin"}
    assert reasons(rows["a/gap"]) == [
        ("Beats beside gaps in the signal were dropped", ""),
        ("Leads with gaps", "II"),
    ]
    assert reasons(rows["b/twin"]) == [("Same signal as another record", "a/clean")]
    assert reasons(rows["a/other"]) == [("Railed leads", "V1")]
    assert (reasons(rows["a/clean"]), rows["a/clean"].label) == ([], "a")
    assert set(cohort.samples[cohort.records == 0]) <= set(peaks_in("out")["a/clean"])
    assert rows["a/flat"].beats == len(recordings["a/flat"].annotations.samples)


@pytest.mark.parametrize("rate", [100, 1000])
def test_peaks_are_at_the_records_own_rate(save, rate):
    save("one.csv", replace(CLEAN, signal=resample(CLEAN.signal, 360, rate), rate=rate))
    (row,) = inspect("one.csv", "out")
    truth = CLEAN.annotations.samples / 360
    assert np.array(peaks_in("out")["one"]) / rate == pytest.approx(truth, abs=0.015)
    assert (row.rate, row.leads, row.seconds, row.beats) == (rate, ("II", "V1"), 20, len(truth))
    assert row.heart_rate == pytest.approx(60 / np.median(np.diff(truth)), abs=1.5)
    assert row.missed is None


@pytest.mark.parametrize(("rate", "samples"), [(100, 1), (100, 12), (1000, 12), (1000, 1200)])
def test_a_scrap_of_signal_is_listed(save, rate, samples):
    signal = np.random.default_rng(0).normal(0, 0.3, (2, samples))
    save("scrap", replace(CLEAN, signal=signal, rate=rate, annotations=None))
    (row,) = inspect("scrap", "out")
    assert (row.remarks[0].reason, row.seconds) == ("too short", samples / rate)


def test_annotations_are_compared_even_under_a_records_label(save):
    samples = np.sort(np.r_[CLEAN.annotations.samples[2:], CLEAN.annotations.samples[5] + 140])
    for name in "ab":
        save(name, replace(CLEAN, annotations=Annotations(samples, np.zeros_like(samples))))
    Path("list.csv").write_text("path,patient,label\na.hea,1,x\nb.hea,2,y\ngone.edf,3,y\n")
    first, _, gone = inspect("list.csv", "out")
    assert (first.label, first.missed, first.spurious) == ("x", 1, 2)
    assert reasons(gone)[0][0] == "missing file"


def test_files_that_need_an_option_name_the_flag_and_spare_the_rest(save):
    save("data/stated.csv", CLEAN)
    for name in ("data/stated.txt", "data/tiny.txt"):
        np.savetxt(name, 1000 * CLEAN.signal.T[: 20 if "tiny" in name else None, ::-1], "%d")
    hints = {}
    for option, value in {"rate": 360, "units": "uV", "leads": ["II", "V1"]}.items():
        stated, bare, _ = inspect("data", "out", hints=Hints(**hints))
        assert (stated.left_out, bare.remarks[0].reason) == (False, f"needs --{option}")
        hints[option] = value
    stated, bare, _ = inspect("data", "out", hints=Hints(**hints))
    assert (stated.record, bare.record, bare.beats) == ("stated.csv", "stated.txt", stated.beats)


def test_overrides_reach_the_detector_and_the_verdict(save):
    save("one.csv", CLEAN)
    (usual,) = inspect("one.csv", "out")
    assert inspect("one.csv", "out", overrides={"segmenter.min_interval": 1.2})[0].beats < usual.beats
    assert inspect("one.csv", "out", overrides={"leads": ["V5"]})[0].remarks[0].reason == "no lead V5"


def test_an_earlier_output_is_replaced_whole_and_private(save):
    for name in ("a.csv", "b.csv"):
        save(name, CLEAN)
    inspect(".", "out")
    Path("a.csv").unlink()
    Path("out/notes.md").touch(0o600)
    assert [row.record for row in inspect(".", "out")] == list(peaks_in("out")) == ["b"]
    files = sorted(path.as_posix() for path in Path("out").rglob("[!.]*.*"))
    assert files == ["out/index.html", "out/notes.md", "out/peaks.csv", "out/traces/0-0.js"]
    assert not any(path.stat().st_mode & 0o077 for path in [Path("out"), *Path("out").rglob("*")])


@pytest.mark.parametrize(
    ("path", "out", "options", "message"),
    [
        ("one.csv", "site", {}, "site exists and is not an output"),
        ("one.csv", "one.csv", {}, "one.csv exists and is not an output"),
        ("absent", "out", {}, "absent does not exist"),
        ("site", "out", {}, "site holds no recording"),
        ("one.csv", "out", {"hints": Hints(units="amps")}, "'amps' is not a unit"),
        ("one.csv", "out", {"overrides": {"dataset.rate": 1}}, "with --rate"),
        ("one.csv", "out", {"overrides": {"segmenter.treshold": 1}}, "Did you mean 'threshold'"),
    ],
)
def test_a_refusal_changes_nothing(save, path, out, options, message):
    save("one.csv", CLEAN)
    inspect("one.csv", "out")
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    with pytest.raises(EcgfedError, match=message):
        inspect(path, out, **options)
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


def test_a_name_is_no_formula(save):
    save("data/=1+1.csv", CLEAN)
    inspect("data", "out")
    assert list(peaks_in("out")) == ["'=1+1"]


def test_a_published_dataset_is_read_by_its_own_plugin(real_data):
    collection = Collection(real_data / "mitdb", Hints(), Catalog(), skip=Path("peaks.csv"))
    assert len(collection.names) == 48
    assert collection.read("102").recording.stand_ins["II"] == "V5"
