from collections import Counter

import pytest

from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.observer import Observer
from ecgfed_core.testing import DatasetSuite
from ecgfed_plugins.dataset import dx_headers
from ecgfed_plugins.dataset.cinc import Cinc

SINUS, RBBB, BRADYCARDIA = "426783006", "59118001", "426177001"


def outcomes(dataset, observer):
    """Each record's class, or why it cannot be read."""
    found = {}
    for source in dataset.sources(observer):
        try:
            found[source.name] = dataset.classes()[dataset.read(source).label]
        except UnusableRecordError as error:
            found[source.name] = error.reason
    return found


@pytest.mark.usefixtures("local_data")
class TestRealDatabase(DatasetSuite):
    plugin = Cinc()

    def test_every_record_is_accounted_for(self, listener):
        found = outcomes(self.plugin, listener)
        assert Counter(found.values()) == {"Normal": 169, "RBBB": 43, "broken header": 1}
        assert found["JS01052"] == "broken header"
        assert "228 records" in listener.notes[0] and "15 with a diagnosis in no class" in listener.notes[1]

    def test_only_its_own_folders_are_recognised(self, real_data, recognised_by):
        assert recognised_by(Cinc) == ["ecg-arrhythmia"]
        assert Cinc.options_for(real_data / "ecg-arrhythmia/WFDBRecords")


@pytest.fixture
def served(physionet, write_record):
    folder = physionet.root / "ecg-arrhythmia/1.0.0"
    for number, codes in enumerate([f"{SINUS},{BRADYCARDIA}", SINUS, SINUS, f"{SINUS}, {RBBB}", *[RBBB] * 4]):
        write_record(folder / f"WFDBRecords/01/010/JS{number}", comments=["#Age: 60", f"# Dx: {codes}"])
    physionet.publish(folder)
    return folder


def test_every_header_is_downloaded_and_only_the_selected_signals(served, physionet):
    found = outcomes(Cinc(mirror=physionet.url), Observer())
    assert found == {f"JS{number}": "Normal" if number < 3 else "RBBB" for number in range(1, 8)}
    assert "JS0.hea" in physionet.requests and "JS0.dat" not in physionet.requests


def test_a_capped_run_stops_fetching_headers_and_a_later_one_goes_on(served, physionet, monkeypatch):
    monkeypatch.setattr(dx_headers, "FIRST_HEADERS", 2)
    for _ in range(2):
        assert outcomes(Cinc(mirror=physionet.url, per_class=1), Observer()) == {
            "JS1": "Normal",
            "JS3": "RBBB",
        }
    headers = [f"JS{number}.hea" for number in range(6)]
    assert sorted(physionet.requests) == sorted([*headers, "JS1.dat", "JS3.dat", "SHA256SUMS.txt"])
    assert len(Cinc(mirror=physionet.url).sources(Observer())) == 7


def test_classes_are_an_option(served):
    dataset = Cinc(path=str(served), diagnoses={"Sinus": [SINUS], "Block": [RBBB]}, alone=[], per_class=2)
    assert outcomes(dataset, Observer()) == {"JS0": "Sinus", "JS1": "Sinus", "JS4": "Block", "JS5": "Block"}


def test_any_folder_is_read_and_its_broken_records_listed(tmp_path, write_record):
    for stem in ("g1/A1", "g2/A1", "g2/A2", ".trash/A5"):
        write_record(tmp_path / stem, comments=[f"#Dx: {RBBB}"])
    write_record(tmp_path / "g2/A3", comments=["#Dx: Unknown"])
    (tmp_path / "g2/A4.hea").write_bytes(b"\xff\x00")
    (tmp_path / "g2/A6.mat").write_bytes(b"\x00")
    (tmp_path / "g2/._A2.hea").write_bytes(b"\x00")
    assert outcomes(Cinc(**Cinc.options_for(tmp_path)), Observer()) == {
        **dict.fromkeys(["g1/A1", "g2/A1", "A2"], "RBBB"),
        "A3": "no diagnosis",
        "A4": "broken header",
        "A6": "missing header",
    }


def test_a_folder_without_records_is_refused(tmp_path):
    assert Cinc.options_for(tmp_path) is None
    with pytest.raises(EcgfedError, match=r"holds no \.hea files"):
        Cinc(path=str(tmp_path)).sources(Observer())


def test_a_mirror_cannot_name_a_file_outside_the_folder(served, physionet):
    with (served / "SHA256SUMS.txt").open("a") as listing:
        listing.write(f"{'0' * 64} ../outside.hea\n")
    assert len(Cinc(mirror=physionet.url).sources(Observer())) == 7


def test_only_the_records_of_ecg_arrhythmia_are_known_to_be_one_for_each_patient(tmp_path, write_record):
    write_record(tmp_path / "g1/JS00001", comments=[f"#Dx: {RBBB}"])
    assert Cinc().names_patients() and Cinc(path=str(tmp_path)).names_patients()
    write_record(tmp_path / "g2/HR00001", comments=[f"#Dx: {RBBB}"])
    assert not Cinc(path=str(tmp_path)).names_patients()
    assert Cinc(path=str(tmp_path), one_record_per_patient=True).names_patients()


def test_a_few_diagnoses_do_not_make_a_folder_a_database(tmp_path, write_record):
    write_record(tmp_path / "stray", comments=[f"#Dx: {RBBB}"])
    (tmp_path / "codes.csv").write_text("name,code\n")
    assert Cinc.options_for(tmp_path)
    write_record(tmp_path / "Normal/1")
    assert Cinc.options_for(tmp_path) is None


def test_copies_of_one_signal_in_two_classes_are_left_out_and_listed(tmp_path, write_record):
    for stem, code in {"g1/A1": RBBB, "g2/A1": SINUS, "g1/A2": RBBB, "g2/A2": RBBB}.items():
        write_record(tmp_path / stem, comments=[f"#Dx: {code}"])
    assert outcomes(Cinc(path=str(tmp_path)), Observer()) == {
        **dict.fromkeys(["g1/A1", "g2/A1"], "same signal in two classes"),
        **dict.fromkeys(["g1/A2", "g2/A2"], "RBBB"),
    }
