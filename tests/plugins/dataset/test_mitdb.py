import shutil

import numpy as np
import pytest
import wfdb

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.split import deal_sites
from ecgfed_core.observer import Observer
from ecgfed_core.testing import DatasetSuite
from ecgfed_plugins.dataset.mitdb import Mitdb
from tests.support import train


@pytest.mark.usefixtures("real_data")
class TestRealDatabase(DatasetSuite):
    plugin = Mitdb()

    def test_annotated_beats(self):
        labels = [self.plugin.read(source).annotations.labels for source in self.plugin.sources(Observer())]
        assert np.bincount(np.concatenate(labels)).tolist() == [90_631, 2_781, 7_236, 803, 8_043]

    def test_whole_beats_patients_and_stand_ins(self, listener):
        cohort = load_cohort(load_config("mitdb"), listener)
        assert np.bincount(cohort.targets).tolist() == [90_589, 2_781, 7_235, 802, 8_039]
        patient = dict(zip(cohort.record_names, cohort.record_patients, strict=True))
        assert len(set(patient.values())) == 47 and patient["201"] == patient["202"]
        assert listener.notes == ["V5 stands in for lead II: records 102, 104."]

    def test_leads_go_by_name(self, real_data):
        run = {"dataset": {"name": "mitdb", "records": [102, 114], "stand_ins": False}, "filter": "none"}
        cohort = load_cohort(load_config(run), Observer())
        second = wfdb.read_record(real_data / "mitdb/114", layout="uniform").signals.values[:, 1]
        assert cohort.record_names == ["114"]
        np.testing.assert_allclose(cohort.inputs["signal"][:, 0, 99], second[cohort.samples], rtol=1e-6)

    def test_ds1_trains_and_ds2_tests(self):
        config = load_config("mitdb", overrides={"split": {"by": "patient", "named": "ds1-ds2"}})
        cohort = load_cohort(config, Observer())
        holdings = deal_sites(cohort, config).values()
        names = np.array(cohort.record_names)[cohort.records]
        tested = np.concatenate([names[holding.test] for holding in holdings])
        seen = {name for holding in holdings for name in names[np.r_[holding.train, holding.validation]]}
        assert len(seen) == len(set(tested)) == 22 and seen.isdisjoint(tested)
        assert "201" in seen and "202" in tested and "102" not in {*seen, *tested}
        assert len(tested) == np.isin(names, tested).sum()

    @pytest.mark.parametrize(
        ("run", "records", "floor"), [("mitdb", None, 0.97), ("paper-tcn", ["106"], 0.9)]
    )
    def test_a_short_run_learns(self, run, records, floor):
        changes = {"rounds": 2, "train.epochs": 1, "dataset.records": records, "runtime.workers": 1}
        metrics = train(run, changes | {"partitioner.sites": 2}).metrics
        assert metrics["test"]["accuracy"] > floor and not metrics["simulated_data"]


@pytest.fixture
def mirror(physionet):
    """The stand-in for PhysioNet, holding two made-up records."""
    served = physionet.root / "mitdb/1.0.0"
    served.mkdir(parents=True)
    for name in ("100", "101"):
        signal = np.random.default_rng(int(name)).normal(0, 0.5, (3600, 2))
        wfdb.wrsamp(
            name, 360, ["mV"] * 2, ["V5", "MLII"], p_signal=signal, fmt=["212"] * 2, write_dir=str(served)
        )
        wfdb.wrann(name, "atr", np.array([5, 400, 800, 1200]), symbol=list("+NV!"), write_dir=str(served))
    physionet.publish(served)
    physionet.served, physionet.local = served, physionet.home / "mitdb"
    physionet.dataset = Mitdb(records=["100"], mirror=physionet.url)
    return physionet


def test_only_what_is_needed_is_downloaded_and_only_once(mirror, listener):
    (source,) = mirror.dataset.sources(listener)
    assert mirror.dataset.sources(listener) == [source]
    assert sorted(mirror.requests) == ["100.atr", "100.dat", "100.hea", "SHA256SUMS.txt"]
    assert listener.steps[-1] == ("Downloading", 3, 3)
    recording = mirror.dataset.read(source)
    assert recording.leads == ("V5", "II")
    assert (recording.annotations.samples.tolist(), recording.annotations.labels.tolist()) == (
        [400, 800],
        [0, 2],
    )


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "connection failed"), ("wrong", "checksum"), ("gone", "404")]
)
def test_a_failed_download_leaves_no_file_and_can_be_repeated(mirror, fault, message):
    file = mirror.served / "100.dat"
    sound = file.read_bytes()
    if fault == "cut":
        mirror.cut = file.name
    else:
        file.write_bytes(sound[::-1]) if fault == "wrong" else file.unlink()
    with pytest.raises(EcgfedError, match=message):
        mirror.dataset.sources(Observer())
    assert {path.name for path in mirror.local.iterdir()} <= {"100.hea", "100.atr", "SHA256SUMS.txt"}
    mirror.cut = None
    file.write_bytes(sound)
    mirror.dataset.sources(Observer())
    assert (mirror.local / "100.dat").read_bytes() == sound


def test_offline_the_error_says_where_the_files_go(mirror):
    mirror.server.shutdown()
    mirror.server.server_close()
    with pytest.raises(EcgfedError, match="set ECGFED_DATA") as error:
        mirror.dataset.sources(Observer())
    assert str(mirror.local) in str(error.value)


def test_a_changed_file_is_refused_or_gets_a_new_fingerprint(mirror):
    shutil.copytree(mirror.served, mirror.local)
    before = mirror.dataset.sources(Observer())
    (mirror.local / "100.dat").write_bytes(b"truncated")
    with pytest.raises(EcgfedError, match=r"100\.dat does not match its checksum"):
        mirror.dataset.sources(Observer())
    (mirror.local / "SHA256SUMS.txt").unlink()
    (after,) = mirror.dataset.sources(Observer())
    assert [after] != before and mirror.requests == []
    with pytest.raises(EcgfedError, match="cannot be read"):
        mirror.dataset.read(after)


def test_nothing_is_downloaded_into_a_path_that_the_user_gave(mirror):
    dataset = mirror.dataset.model_copy(update={"path": str(mirror.served), "records": ["100", "103"]})
    with pytest.raises(EcgfedError, match=r"103\.hea is missing"):
        dataset.sources(Observer())
    assert mirror.requests == []
