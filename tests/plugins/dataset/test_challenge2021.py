from collections import Counter

import pytest
from pydantic import ValidationError

from ecgfed_core import load_config
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset.challenge2021 import Challenge2021
from ecgfed_plugins.dataset.cinc import Cinc

AF, FLUTTER, RBBB, LAD, SINUS = "164889003", "164890007", "59118001", "39732003", "426783006"
NINE = ("AF", "SB", "STach", "IAVB", "RBBB", "LBBB", "LAD", "PAC", "TAb")
# The sample's size and its cases of each label, as its README counts them.
PUBLISHED = {
    "ptb-xl": (3552, [236, 108, 132, 167, 72, 72, 658, 92, 433]),
    "chapman_shaoxing": (1041, [235, 473, 148, 33, 36, 21, 36, 20, 188]),
    "cpsc_2018": (150, [24, None, None, 7, 32, 8, None, 13, None]),
}


def test_the_sample_has_its_published_counts(local_data, monkeypatch):
    dataset = Challenge2021()
    sources = dataset.sources(Observer())
    first = dataset.read(sources[0])
    assert (sources[0].name, first.fields, first.signal.shape) == (
        "JS00001",
        {"age": "85", "sex": "M"},
        (12, 1000),
    )
    assert dataset.classes() == NINE and not first.others_absent
    # Labels do not depend on the signals, which would take seconds to read.
    monkeypatch.setattr("ecgfed_plugins.dataset.formats.read_recording", lambda header: first)
    for site, (size, cases) in PUBLISHED.items():
        found = [dataset.read(source).findings for source in sources if source.site == site]
        assert len(found) == size
        for name, count in zip(NINE, cases, strict=True):
            expected = {None: size} if count is None else {True: count, False: size - count}
            assert Counter(findings[name] for findings in found) == expected


@pytest.fixture
def served(physionet, write_record):
    folder = physionet.root / "challenge-2021/1.0.3"
    for stem, codes in {
        "cpsc_2018/g1/A1": f"{AF},{RBBB}",
        "ningbo/g1/JS10001": FLUTTER,
        "ningbo/g2/JS10002": "",
        "ours/g1/X1": f"{LAD},{SINUS}",
        "ours/g1/X2": "Unknown",
    }.items():
        write_record(folder / "training" / stem, comments=["# Age: 300", "# Sex: Female", f"# Dx: {codes}"])
    physionet.publish(folder)
    return folder


def outcomes(dataset):
    """Each record's site with the labels that are present and those unknown, or why it cannot be read."""
    found = {}
    for source in dataset.sources(Observer()):
        try:
            findings = dataset.read(source).findings
            names = (" ".join(name for name in findings if findings[name] is value) for value in (True, None))
            found[source.name] = (source.site, *names)
        except UnusableRecordError as error:
            found[source.name] = error.reason
    return found


def test_every_source_is_downloaded_as_a_site_with_what_it_recorded(served, physionet):
    assert outcomes(Challenge2021(mirror=physionet.url)) == {
        "A1": ("cpsc_2018", "AF RBBB", "SB STach LAD TAb"),
        "JS10001": ("ningbo", "AF", ""),
        "JS10002": ("ningbo", "", ""),
        "X1": ("ours", "LAD", ""),
        "X2": "no diagnosis",
    }


def test_only_the_chosen_sources_are_downloaded(served, physionet):
    assert list(outcomes(Challenge2021(mirror=physionet.url, sites=["cpsc_2018"]))) == ["A1"]
    assert sorted(physionet.requests) == ["A1.dat", "A1.hea", "SHA256SUMS.txt"]


def test_regression_needs_no_diagnosis_and_300_is_no_age(served):
    dataset = Challenge2021(path=str(served), targets="number")
    assert [dataset.read(source).fields for source in dataset.sources(Observer())] == [
        {"age": "", "sex": "F"}
    ] * 5


def test_ningbo_cannot_tell_fibrillation_from_flutter(served):
    found = outcomes(Challenge2021(path=str(served), diagnoses={"Fib": [AF], "Flutter": [FLUTTER]}))
    assert found["JS10001"] == ("ningbo", "", "Fib Flutter") and found["A1"] == (
        "cpsc_2018",
        "Fib",
        "Flutter",
    )


def test_declarations_can_be_replaced_or_added_to(served):
    plain = Challenge2021(path=str(served))
    replaced = Challenge2021(path=str(served), unrecorded={"cpsc_2018": ["tab"], "ours": ["LAD"]})
    found = outcomes(replaced)
    assert (found["A1"][2], found["X1"], found["JS10001"][2]) == ("TAb", ("ours", "", "LAD"), "")
    assert plain.sources(Observer())[0].fingerprint != replaced.sources(Observer())[0].fingerprint
    found = outcomes(Challenge2021(path=str(served), unrecorded=["PAC"]))
    assert (found["A1"][2], found["X1"][2]) == ("SB STach LAD PAC TAb", "PAC")


def test_misspelt_options_are_named(served):
    with pytest.raises(ValidationError, match=r"no label 'RBB'\. Did you mean 'RBBB'"):
        Challenge2021(unrecorded=["RBB"])
    for options in ({"sites": ["ningb"]}, {"unrecorded": {"ningb": []}}):
        with pytest.raises(EcgfedError, match=r"'ningb'\. Did you mean 'ningbo'"):
            Challenge2021(path=str(served), **options).sources(Observer())


@pytest.mark.parametrize("level", ["..", ".", "training", "training/ours", "training/ours/g1"])
def test_it_is_recognised_at_any_level(served, level):
    assert outcomes(Challenge2021(**Challenge2021.options_for(served / level)))["X1"] == ("ours", "LAD", "")


def test_other_folders_are_not_recognised(served, recognised_by):
    assert recognised_by(Challenge2021) == []
    assert Cinc.options_for(served)
    (served / "manifest.csv").write_text("path,patient\n")
    assert Challenge2021.options_for(served) is None


def test_only_the_shaoxing_and_ningbo_records_are_known_to_be_one_for_each_patient(served):
    for where in ({}, {"path": str(served)}):
        assert not Challenge2021(**where).names_patients()
        assert Challenge2021(**where, sites=["ningbo"]).names_patients()
        assert Challenge2021(**where, one_record_per_patient=True).names_patients()


def test_no_epsilon_per_patient_is_promised_on_all_of_ptb_xl(served, write_record, monkeypatch):
    write_record(served / "training/ptb-xl/g1/HR1", comments=[f"# Dx: {LAD}"])
    with pytest.raises(EcgfedError, match="several records of some patients"):
        load_config("challenge-dp1")
    load_config("challenge-dp1", overrides={"privacy.unit": "record"})
    load_config("challenge-dp1", overrides={"dataset.sites": ["ningbo"]})
    assert "taken to be another person's" in str(load_config("challenge-dp1", data=served).notes())
    monkeypatch.setattr("ecgfed_plugins.dataset.challenge2021.PEOPLE", 0)
    with pytest.raises(EcgfedError, match="several records of some patients"):
        load_config("challenge-dp1", data=served)


def test_per_class_counts_at_each_site(served, write_record):
    write_record(served / "training/ours/g1/X3", comments=[f"# Dx: {LAD}"])
    write_record(served / "training/ours/g1/X4", comments=[f"# Dx: {LAD},{AF}"])
    found = outcomes(Challenge2021(path=str(served), per_class=1))
    assert list(found) == ["A1", "JS10001", "JS10002", "X1", "X2", "X4"]
