import numpy as np
import pytest

from ecgfed_core.data.leads import STANDARD_LEADS
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.observer import Observer
from ecgfed_core.testing import DatasetSuite
from ecgfed_plugins.dataset.brugada_huca import BrugadaHuca


@pytest.mark.usefixtures("local_data")
class TestRealDatabase(DatasetSuite):
    plugin = BrugadaHuca()

    def test_the_published_cohort(self, listener):
        sources = self.plugin.sources(listener)
        recordings = [self.plugin.read(source) for source in sources]
        assert np.bincount([recording.label for recording in recordings]).tolist() == [287, 76]
        assert {(r.rate, r.leads, r.signal.shape) for r in recordings} == {(100, STANDARD_LEADS, (12, 1200))}
        assert len({source.patient for source in sources}) == 363 and listener.notes == []

    def test_only_its_own_folder_is_recognised(self, recognised_by):
        assert recognised_by(BrugadaHuca) == ["brugada-huca"]


@pytest.fixture
def served(physionet, write_record):
    folder = physionet.root / "brugada-huca/1.0.0"
    for patient in "1234":
        write_record(folder / "files" / patient / patient)
    (folder / "metadata.csv").write_text("patient_id,sudden_death,brugada\n1,1,0\n2,0,1\n3,0,2\n4,0,\n")
    physionet.publish(folder)
    return folder


def test_a_download_is_labelled_by_the_index(served, physionet):
    dataset = BrugadaHuca(mirror=physionet.url)
    *sources, undiagnosed = dataset.sources(Observer())
    assert [dataset.read(source).label for source in sources] == [0, 1, 1]
    with pytest.raises(UnusableRecordError, match="no diagnosis"):
        dataset.read(undiagnosed)


def test_a_missing_file_costs_one_record(served):
    (served / "files/2/2.dat").unlink()
    dataset = BrugadaHuca(path=str(served))
    first, second, *_ = dataset.sources(Observer())
    assert dataset.read(first).label == 0
    with pytest.raises(UnusableRecordError):
        dataset.read(second)


def test_a_changed_label_is_refused_or_gets_a_new_fingerprint(served):
    dataset = BrugadaHuca(path=str(served))
    before = dataset.sources(Observer())
    (served / "metadata.csv").write_text("patient_id,brugada\n1,0\n2,0\n")
    with pytest.raises(EcgfedError, match=r"metadata\.csv does not match its checksum"):
        dataset.sources(Observer())
    (served / "SHA256SUMS.txt").unlink()
    same, changed = dataset.sources(Observer())
    assert same.fingerprint == before[0].fingerprint and changed.fingerprint != before[1].fingerprint


def test_another_table_is_refused(served):
    (served / "SHA256SUMS.txt").unlink()
    (served / "metadata.csv").write_text("path,patient,label\na,b,c\n")
    assert BrugadaHuca.options_for(served) is None
    with pytest.raises(EcgfedError, match=r"metadata\.csv is not a table of patient_id, brugada"):
        BrugadaHuca(path=str(served)).sources(Observer())
