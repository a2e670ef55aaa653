from types import SimpleNamespace

import numpy as np
import pytest

from ecgfed_core.data.leads import STANDARD_LEADS
from ecgfed_core.errors import EcgfedError
from ecgfed_core.observer import Observer
from ecgfed_core.testing import DatasetSuite
from ecgfed_plugins.dataset.ptbxl import Ptbxl


@pytest.mark.usefixtures("local_data")
class TestRealDatabase(DatasetSuite):
    plugin = Ptbxl(per_class=40)

    def test_the_first_records_are_the_publishers(self):
        sources = self.plugin.sources(Observer())
        assert [(source.name, source.patient) for source in sources[:2]] == [
            ("00001", "15709"),
            ("00002", "13243"),
        ]
        recordings = [self.plugin.read(source) for source in sources]
        assert np.bincount([recording.label for recording in recordings]).tolist() == [40, 40]
        assert {(r.rate, r.leads) for r in recordings} == {(100, STANDARD_LEADS)}

    def test_only_its_own_folder_is_recognised(self, recognised_by):
        assert recognised_by(Ptbxl) == ["ptb-xl"]


@pytest.fixture
def served(physionet, write_record):
    folder, signals = physionet.root / "ptb-xl/1.0.3", {}
    codes = ["NORM SR", "IRBBB", "NORM", "NORM CRBBB", "AFIB CRBBB", "CRBBB"]
    rows = ["ecg_id,patient_id,scp_codes,filename_lr,filename_hr"]
    for number, own in enumerate(codes, 1):
        stems = {100: f"records100/00000/{number}_lr", 500: f"records500/00000/{number}_hr"}
        signals |= {(number, rate): write_record(folder / stem, rate) for rate, stem in stems.items()}
        rows.append(
            f'{number},{70 + number % 2}.0,"{dict.fromkeys(own.split(), 100.0)}",{stems[100]},{stems[500]}'
        )
    (folder / "ptbxl_database.csv").write_text("\n".join(rows))
    physionet.publish(folder)
    return SimpleNamespace(folder=folder, signals=signals)


def test_records_are_chosen_by_code_and_the_rest_counted(served, listener):
    dataset = Ptbxl(path=str(served.folder))
    found = [
        (source.name, source.patient, dataset.read(source).label) for source in dataset.sources(listener)
    ]
    assert found == [("00001", "71", 0), ("00003", "71", 0), ("00005", "71", 1), ("00006", "70", 1)]
    assert listener.notes == [
        "ptbxl: records not selected: 1 in several classes, 1 with a diagnosis in no class."
    ]


@pytest.mark.parametrize(("rate", "tag"), [(100, "lr"), (500, "hr")])
def test_only_the_index_and_the_selection_are_downloaded_and_only_once(served, physionet, rate, tag):
    dataset = Ptbxl(mirror=physionet.url, per_class=1, rate=rate)
    sources = dataset.sources(Observer())
    assert dataset.sources(Observer()) == sources
    records = [f"{number}_{tag}.{suffix}" for number in (1, 5) for suffix in ("dat", "hea")]
    assert sorted(physionet.requests) == [*records, "SHA256SUMS.txt", "ptbxl_database.csv"]
    np.testing.assert_allclose(dataset.read(sources[1]).signal, served.signals[5, rate], atol=1e-6)


def test_classes_are_an_option(served, listener):
    dataset = Ptbxl(path=str(served.folder), diagnoses={"Block": ["IRBBB", "CRBBB"], "Typo": ["NROM"]})
    assert dataset.classes() == ("Block", "Typo")
    assert [source.name for source in dataset.sources(listener)] == ["00002", "00004", "00005", "00006"]
    assert listener.notes[-1] == "ptbxl: no record is in class Typo."
    with pytest.raises(EcgfedError, match="no record of A or B"):
        Ptbxl(path=str(served.folder), diagnoses={"A": ["x"], "B": ["y"]}).sources(listener)


def test_a_data_folder_that_cannot_be_made_is_named(served, physionet):
    physionet.home.write_text("a file in the way")
    with pytest.raises(EcgfedError, match=r"Could not save .*Set ECGFED_DATA"):
        Ptbxl(mirror=physionet.url).sources(Observer())


def test_patients_are_named_unless_the_index_lacks_one(served, physionet):
    assert Ptbxl(mirror=physionet.url).names_patients() and physionet.requests == []
    assert Ptbxl(path=str(served.folder)).names_patients()
    (served.folder / "SHA256SUMS.txt").unlink()
    index = served.folder / "ptbxl_database.csv"
    index.write_text(index.read_text().replace("6,70.0", "6,"))
    assert not Ptbxl(path=str(served.folder)).names_patients()
