import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import wfdb
from scipy.signal import resample_poly

from tests.support import TINY, train


def table():
    return pd.read_csv("out.csv", dtype={"record": str})


def test_beats_are_found_and_labelled_at_the_records_own_rate(cli, beat_run, strangers, save_wfdb):
    (recording,) = strangers(1, seconds=60)
    save_wfdb("ecgs/a", recording)
    save_wfdb(
        "ecgs/fast/b", replace(recording, signal=resample_poly(recording.signal, 2, 1, axis=1), rate=720)
    )
    code, output = cli("predict", beat_run, "ecgs", "--out", "out.csv", "--annotations", "marks")
    assert code == 0 and "qrs on II V1, labelled from II" in output and "not a medical device" in output
    rows, marks = table(), recording.annotations
    assert list(rows)[:9] == ["record", "sample", "seconds", "label", "p_N", "p_S", "p_V", "p_F", "p_Q"]
    np.testing.assert_allclose(rows.filter(like="p_").sum(axis=1), 1, atol=1e-4)
    assert set(rows.notice) == {"Research software, not a medical device"} and set(rows.detector) == {"qrs"}
    for name, rate in (("a", 360), ("fast/b", 720)):
        own = rows[rows.record == name]
        distances = np.abs(own.seconds.to_numpy()[:, None] - marks.samples / 360)
        assert len(own) >= len(marks.samples) - 2 and distances.min(1).max() < 0.1
        assert np.mean(own.label == np.array(list("NSVFQ"))[marks.labels[distances.argmin(1)]]) > 0.85
        np.testing.assert_allclose(own["sample"] / rate, own.seconds, atol=1e-3)
        written = wfdb.read_annotations(f"marks/{name}", annotator="ecgfed")
        assert (written.sample[1:].tolist(), written.symbol[1:]) == (
            own["sample"].tolist(),
            own.label.tolist(),
        )


def test_record_labels_give_a_row_for_each_record(cli, record_run, strangers, save_wfdb):
    recordings = strangers(12, task="diagnosis")
    for number, recording in enumerate(recordings):
        save_wfdb(f"ecgs/{number:02d}", recording)
    assert cli("predict", record_run, "ecgs", "--out", "out.csv")[0] == 0
    rows = table()
    assert rows.record.tolist() == [f"{number:02d}" for number in range(12)] and rows["sample"].isna().all()
    assert np.mean(rows.label == [("Normal", "RBBB", "Brugada")[own.label] for own in recordings]) > 0.7
    assert "needs a model of the beat classes" in cli("predict", record_run, "ecgs", "--annotations", "x")[1]


def test_an_unusable_recording_gets_a_reason_and_no_label(cli, beat_run, strangers, save_wfdb):
    (good,) = strangers(1, seconds=20)
    noise = np.random.default_rng(0).normal(0, 0.2, good.signal.shape)
    for name, change in {"good": {}, "noise": {"signal": noise}, "chest": {"leads": ("V5", "V1")}}.items():
        save_wfdb(f"ecgs/{name}", replace(good, **change))
    Path("ecgs/=broken.hea").write_text("nonsense")
    np.savetxt("ecgs/bare.csv", good.signal.T, delimiter=",", header="II,V1", comments="")
    assert cli("predict", beat_run, "ecgs", "--out", "out.csv")[0] == 0
    rows = table()
    assert set(rows.dropna(subset="label").record) == {"good"}
    reasons = dict(rows.dropna(subset="reason")[["record", "reason"]].to_numpy())
    assert reasons.keys() == {"'=broken", "bare", "chest", "noise"}
    assert "--rate" in reasons["bare"] and "no lead II" in reasons["chest"] and reasons["noise"] == "no beats"

    cli("predict", beat_run, "ecgs", "--out", "out.csv", "--rate", "360", "--units", "mV", "--lead", "v5")
    labelled = table().dropna(subset="label").groupby("record")
    assert labelled.leads.first().to_dict() == {"bare": "II", "chest": "V5", "good": "II"}
    assert len(set(labelled.label.sum())) == 1
    assert cli("predict", beat_run, "ecgs/noise.hea", "--out", "out.csv")[0] == 1


def test_no_other_file_is_overwritten(cli, beat_run):
    Path("ecg.csv").write_text("II\n0.1\n")
    code, output = cli("predict", beat_run, "ecg.csv", "--out", "ecg.csv")
    assert code == 1 and "not a table of predictions" in output and Path("ecg.csv").read_text() == "II\n0.1\n"


def test_a_model_needs_neither_its_data_nor_its_sites(cli, strangers, save_wfdb):
    for number, recording in enumerate(strangers(9, seconds=20)):
        save_wfdb(f"mine/p{number}", recording, annotated=True)
    folder = train(TINY, data="mine").folder
    for gone in ("mine", folder / "sites", folder / "server"):
        shutil.rmtree(gone)
    save_wfdb("new", recording)
    assert cli("predict", folder, "new.hea", "--out", "out.csv")[0] == 0 and len(table()) > 10


def test_no_command_writes_over_a_runs_files(cli, beat_run):
    for command in (["export", beat_run], ["evaluate", beat_run, "simulated"]):
        for name in ("metrics.json", "model.safetensors"):
            before = (beat_run / name).read_bytes()
            assert (
                cli(*command, "--out", beat_run / name)[0] == 1 and (beat_run / name).read_bytes() == before
            )


def test_annotations_keep_each_records_own_name(cli, beat_run, strangers):
    Path("ecgs").mkdir()
    for name, recording in zip(("张三", "李四"), strangers(2, seconds=10), strict=True):
        np.savetxt(f"ecgs/{name}.csv", recording.signal[0], header="V5 (mV)", comments="")
    assert (
        cli("predict", beat_run, "ecgs", "--rate", 360, "--lead", "II=V5", "--annotations", "marks")[0] == 0
    )
    assert {path.name for path in Path("marks").iterdir()} == {"张三.ecgfed", "李四.ecgfed"}


def test_a_manifest_stands_for_its_records(cli, beat_run, strangers, save_wfdb):
    for name, recording in zip("ab", strangers(2, seconds=20), strict=True):
        save_wfdb(f"ecgs/{name}", recording)
    Path("list.csv").write_text("path,patient\necgs/b.hea,7\n")
    assert cli("predict", beat_run, "list.csv", "--out", "out.csv")[0] == 0
    assert set(table().record) == {"ecgs/b"} and table().label.notna().all()
