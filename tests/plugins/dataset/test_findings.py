"""Several labels, and fields, from the indexes of databases and from the headers of files."""

import csv
import datetime
import json
from types import SimpleNamespace

import edfio
import numpy as np
import pytest
from pydantic import ValidationError

from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset.brugada_huca import BrugadaHuca
from ecgfed_plugins.dataset.cinc import Cinc
from ecgfed_plugins.dataset.formats import read_recording, wfdb_record
from ecgfed_plugins.dataset.ptbxl import Ptbxl


def read_all(dataset):
    return [dataset.read(source) for source in dataset.sources(Observer())]


def test_superclasses_are_the_publishers(real_data):
    with (real_data / "ptb-xl/scp_statements.csv").open() as file:
        published = {
            row[""]: row["diagnostic_class"] for row in csv.DictReader(file) if row["diagnostic_class"]
        }
    dataset = Ptbxl(diagnoses="superclasses")
    assert dataset.classes() == ("NORM", "MI", "STTC", "CD", "HYP")
    assert {code: name for name, codes in dataset.diagnoses.items() for code in codes} == published
    with pytest.raises(ValidationError, match='give "superclasses"'):
        Ptbxl(diagnoses="superclass")


@pytest.fixture
def ptbxl(tmp_path, write_record):
    for stem in "abc":
        write_record(tmp_path / stem)
    (tmp_path / "ptbxl_database.csv").write_text(
        "ecg_id,patient_id,age,sex,height,scp_codes,filename_lr\n"
        "1,7.0,56.0,1,170.0,\"{'IMI': 50.0, 'CRBBB': 100.0}\",a\n"
        "2,8.0,300.0,0,,\"{'AFIB': 0.0}\",b\n"
        "3,9.0,,,,\"{'NORM': 100.0}\",c\n"
    )
    return str(tmp_path)


def test_ptbxl_takes_every_record_with_its_findings_and_fields(ptbxl):
    read = read_all(Ptbxl(path=ptbxl, targets="labels", diagnoses="superclasses"))
    assert read[0].findings == {"NORM": False, "MI": True, "STTC": False, "CD": True, "HYP": False}
    assert set(read[1].findings.values()) == {False}
    assert [recording.fields for recording in read] == [
        {"age": "56", "sex": "F", "height": "170.0"},
        {"age": "", "sex": "M", "height": ""},
        {"age": "", "sex": "", "height": ""},
    ]


def test_a_single_label_run_is_as_stored_unless_its_model_takes_a_field(ptbxl):
    def settled(*inputs):
        model, task = SimpleNamespace(inputs=lambda: inputs), SimpleNamespace(targets="class")
        return Ptbxl(path=ptbxl).settled(SimpleNamespace(model=model, task=task))

    plain, aged = settled("signal", "rr"), settled("signal", "age")
    assert list(plain.table()) == ["name", "path", "mirror", "diagnoses", "rate"]
    known = json.loads(plain.sources(Observer())[0].fingerprint)
    assert list(known) == ["header", "labels", "fault", "digests"]
    assert [(own.findings, own.label, own.fields["age"]) for own in read_all(aged)] == [
        (None, 1, "56"),
        (None, 0, ""),
    ]


def test_cinc_needs_only_one_label(tmp_path, write_record):
    write_record(tmp_path / "a", comments=["#Dx: 1,2"])
    write_record(tmp_path / "b", comments=["#Dx: 3"])
    options = {"path": str(tmp_path), "diagnoses": {"One": ["1"]}}
    assert [own.findings for own in read_all(Cinc(targets="labels", **options))] == [
        {"One": True},
        {"One": False},
    ]
    assert "too few" in next(Cinc(**options).problems(None))


def test_brugada_huca_gives_a_class_and_fields(local_data):
    first = read_all(BrugadaHuca(targets="labels", per_class=1))[0]
    assert (first.findings, first.label, first.fields) == (
        None,
        1,
        {"basal_pattern": "1", "sudden_death": "0"},
    )


@pytest.mark.parametrize(
    ("comments", "fields"),
    [
        (["#Age: 71", "# Sex: Male", "#Dx: 1", "# Weight: 80"], {"age": "71", "sex": "M", "weight": "80"}),
        (["#<age>: 65 <sex>: F"], {"age": "65", "sex": "F"}),
        (["# 69 M 1085 1629 x1", "# Aldomet, Inderal"], {"age": "69", "sex": "M"}),
        (["# -1 M 777 1655 x2"], {"age": "", "sex": "M"}),
        (["# Age: NaN", "# Sex: Unknown"], {"age": "", "sex": ""}),
        ([], {}),
    ],
)
def test_wfdb_headers_give_fields(tmp_path, write_record, comments, fields):
    write_record(tmp_path / "a", comments=comments)
    assert read_recording(tmp_path / "a").fields == read_recording(tmp_path / "a", limit=50).fields == fields


def test_edf_headers_give_age_and_sex(tmp_path):
    def fields(**header):
        signal = edfio.EdfSignal(np.sin(np.arange(200)), 100, label="II", physical_dimension="mV")
        edfio.Edf([signal], **header).write(tmp_path / "a.edf")
        return read_recording(tmp_path / "a.edf").fields

    patient = edfio.Patient(sex="F", birthdate=datetime.date(1950, 6, 2))
    for day, age in ((1, "69"), (2, "70")):
        recording = edfio.Recording(startdate=datetime.date(2020, 6, day))
        assert fields(patient=patient, recording=recording) == {"sex": "F", "age": age}
    assert fields(patient=patient) == {"sex": "F"} and fields() == {}


def test_a_record_read_at_once_is_the_one_read_in_blocks(real_data, monkeypatch):
    headers = [
        next((real_data / name).rglob("*.hea")) for name in ("challenge-2021", "ptb-xl", "brugada-huca")
    ]
    with monkeypatch.context() as patch:
        patch.delattr(wfdb_record, "_read")
        quick = list(map(read_recording, headers))
    monkeypatch.setattr(wfdb_record, "BLOCK_VALUES", 5000)
    for one, other in zip(quick, map(read_recording, headers), strict=True):
        np.testing.assert_array_equal(one.signal, other.signal, strict=True)
        assert (one.rate, one.leads, one.fields) == (other.rate, other.leads, other.fields)
