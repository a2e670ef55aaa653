import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.contracts import Dataset
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.recording import Annotations, Source
from ecgfed_core.observer import Observer
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins import inspect
from ecgfed_plugins.dataset.formats import ReadOptions
from ecgfed_plugins.shared.signal.prepare import resample
from tests.support import hooks_for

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
    return [(note.reason, note.detail) for note in row.notes]


def test_verdicts_are_those_of_training(save):
    noise = np.random.default_rng(0).normal(0, 0.05, CLEAN.signal.shape).astype(np.float32)
    recordings = {
        "a/clean": CLEAN,
        "a/flat": spoilt(1, 0, slice(None), 0),
        "a/gap": spoilt(2, 0, slice(2000, 2400), np.nan),
        "a/lost": spoilt(3, 0, slice(None), np.nan),
        "a/other": spoilt(4, 1, slice(3000), 5),
        "b/clean": sample_recording(7),
        "b/noise": replace(CLEAN, signal=noise),
        "b/short": replace(CLEAN, signal=CLEAN.signal[:, :400]),
        "a/twin": CLEAN,
        "b/without": replace(sample_recording(5), leads=("V1", "V5")),
        "stray": sample_recording(6),
    }
    for name, recording in recordings.items():
        save(f"data/{name}.csv", recording)
    Path("data/b/broken.hea").write_text("broken 2 360 nonsense")

    rows = {row.record: row for row in inspect("data", "out")}
    cohort = load_cohort(load_config({}, data="data"), Observer())

    left_out = {Path(r.record).stem: r[2:] for r in cohort.notes if r.left_out}
    assert len(left_out) == 7
    assert {Path(name).name: reasons(row)[0] for name, row in rows.items() if row.left_out} == left_out
    remarked = {Path(r.record).stem for r in cohort.notes if not r.left_out}
    assert remarked == {"gap", "twin"}
    assert reasons(rows["a/gap"]) == [
        ("Beats beside gaps in the signal were dropped", ""),
        ("Leads with gaps", "II"),
    ]
    assert reasons(rows["a/twin"]) == [("Counted as one patient with its identical twin", "a/clean")]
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
    assert (row.notes[0].reason, row.seconds) == ("too short", samples / rate)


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
    read_options = {}
    for option, value in {"rate": 360, "units": "uV", "leads": ["II", "V1"]}.items():
        stated, bare, _ = inspect("data", "out", read_options=ReadOptions(**read_options))
        assert (stated.left_out, bare.notes[0].reason) == (False, f"needs --{option}")
        read_options[option] = value
    stated, bare, _ = inspect("data", "out", read_options=ReadOptions(**read_options))
    assert (stated.record, bare.record, bare.beats) == ("stated.csv", "stated.txt", stated.beats)


def test_overrides_reach_the_detector_and_the_verdict(save):
    save("one.csv", CLEAN)
    (usual,) = inspect("one.csv", "out")
    assert inspect("one.csv", "out", overrides={"segmenter.min_interval": 1.2})[0].beats < usual.beats
    assert inspect("one.csv", "out", overrides={"leads": ["V5"]})[0].notes[0].reason == "no lead V5"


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
        ("one.csv", "out", {"read_options": ReadOptions(units="amps")}, "'amps' is not a unit"),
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


def test_what_would_stop_a_run_is_said(save, listener):
    for name in ("a/1.csv", "b/2.csv"):
        save(f"data/{name}", CLEAN)
    save("data/a;b/3.csv", sample_recording(1))
    inspect("data", "out", observer=listener)
    twins, lists = listener.notes
    assert "has two labels: a/1 and b/2." in twins and "several labels in one: 'a;b'" in lists
    assert "has two labels: a/1 and b/2." in Path("out/index.html").read_text(encoding="utf-8")


def test_annotated_records_are_kept_as_a_run_keeps_them(save):
    """By their annotations, whatever the detector finds."""
    beside = CLEAN.annotations.samples[:-1] + 140
    save("data/beside", replace(CLEAN, annotations=Annotations(beside, np.zeros_like(beside))))
    save("data/edge", replace(sample_recording(1), annotations=Annotations(np.array([5]), np.array([0]))))
    beside, edge = inspect("data", "out")
    assert load_cohort(load_config({}, data="data"), Observer()).record_names == ["beside"]
    assert (beside.left_out, edge.left_out, beside.spurious) == (False, True, beside.beats)


def test_another_packages_dataset_is_read_by_itself():
    class Archive(Dataset):
        name = "archive"

        @classmethod
        def options_for(cls, path):
            return {} if path.suffix == ".archive" else None

        def classes(self):
            return CLEAN.classes

        def default_leads(self):
            return ("II",)

        def sources(self, observer):
            return [Source(name, name, name) for name in ("clean", "flat")]

        def read(self, source):
            return CLEAN if source.name == "clean" else spoilt(1, 0, slice(None), 0)

    Path("all.archive").mkdir()
    rows = inspect("all.archive", "out", plugins=hooks_for(Archive))
    assert [(row.record, row.left_out) for row in rows] == [("clean", False), ("flat", True)]


# The files to take of each, which hold its odd records: whole, they would take a minute.
EXCERPTS = {
    "mitdb": ["10[02].*"],
    "brugada-huca": ["*.csv", "files/26*/*", "files/84*/*"],
    "ptb-xl": ["*.csv", "records100/*/000[01]?_lr.*"],
    "ecg-arrhythmia": ["*.csv", "**/JS000[01]?.*", "**/JS01052.*"],
    "challenge-2021": ["training/*/g1/*00[01][1-5].*"],
}


@pytest.mark.parametrize(
    ("name", "task"),
    [
        *((name, "single_label") for name in EXCERPTS),
        ("ptb-xl", "multilabel"),
        ("challenge-2021", "multilabel"),
        ("challenge-2021", "regression"),
    ],
)
def test_the_kept_records_of_a_real_dataset_are_a_runs(real_data, name, task):
    run = {"task": task}
    if not (real_data / name).is_dir():
        pytest.skip(f"ECGFED_DATA does not hold {name}")
    for file in (file for pattern in EXCERPTS[name] for file in (real_data / name).glob(pattern)):
        (copy := file.relative_to(real_data)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    rows = {Path(row.record).name.removesuffix("_lr"): row for row in inspect(name, "out", overrides=run)}
    cohort = load_cohort(load_config(run, data=f"./{name}"), Observer())

    assert {record for record, row in rows.items() if not row.left_out} == set(cohort.record_names)
    for note in cohort.notes:
        assert note.reason in dict(reasons(rows[note.record]))
    assert not rows.keys() & {table.stem for table in Path(name).glob("*.csv")}
    if (name, task) == ("ptb-xl", "single_label"):
        assert reasons(rows["00008"]) == [("with a diagnosis in no class", "")] and rows["00008"].beats
        for part in ("00008_lr.hea", "00008_lr.dat", "00008_lr"):
            (alone,) = inspect(f"{name}/records100/00000/{part}", "out")
            assert reasons(alone) == reasons(rows["00008"]) and alone.left_out
        folder = inspect(f"{name}/records100/00000", "out")
        assert [row.label for row in folder] == [row.label for row in rows.values() if row.rate]


def test_a_few_diagnoses_hide_no_fault(real_data):
    def bring(folder, name):
        for file in (real_data / folder).rglob(f"{name}.*"):
            shutil.copy(file, "data")
        return {row.record: [note.reason for note in row.notes] for row in inspect("data", "out")}

    Path("data").mkdir()
    gap = bring("brugada-huca", "267630")["267630"]
    assert "gaps" in gap[0]
    assert bring("ecg-arrhythmia", "JS01052") == {"267630": gap, "JS01052": ["broken header"]}
    # Now most have a diagnosis, and a run takes the folder for a database.
    assert bring("ecg-arrhythmia", "JS00001")["267630"] == ["no diagnosis", *gap]
