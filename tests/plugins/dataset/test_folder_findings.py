"""Several labels for a record, and fields, in a user's own files."""

import shutil

import pytest

from ecgfed_core import load_config
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset.folder import Folder
from ecgfed_plugins.dataset.formats import fingerprint
from ecgfed_plugins.dataset.layouts.manifest import read_manifest
from ecgfed_plugins.shared.fields import field_value

LISTED = "path,patient,labels,site,age\na,1,AF;RBBB,Bern,71.5\nb,2,,Bern,\nc,3,RBBB,Genf,45\n"
COLUMNS = "path,patient,AF,RBBB,site,age\na,1,1,1,Bern,71.5\nb,2,0,0,Bern,\nc,3,0,1,Genf,45\n"


@pytest.fixture
def folder(tmp_path, write_record):
    for stem in "abc":
        write_record(tmp_path / stem, comments=["# Age: 30"])

    def opened(manifest, targets="labels", **options):
        (tmp_path / "manifest.csv").write_text(manifest)
        return Folder(**Folder.options_for(tmp_path), targets=targets, **options)

    return opened


def read_all(dataset):
    return [dataset.read(source) for source in dataset.sources(Observer())]


def table(dataset):
    """A row for each record, of 1, 0 or None for each label."""
    return [
        [own.findings.get(name, False if own.others_absent else None) for name in dataset.classes()]
        for own in read_all(dataset)
    ]


def run_on(dataset, classes):
    run = load_config({"task": "multilabel", "dataset": "simulated"}).model_copy(update={"dataset": dataset})
    return run.model_copy(update={"task": run.task.model_copy(update={"classes": [*classes] or None})})


def problems(dataset, *classes):
    return "\n".join(dataset.problems(run_on(dataset, classes)))


@pytest.mark.parametrize(
    "manifest",
    [
        LISTED,
        COLUMNS,
        COLUMNS.replace("1,1,Bern,71.5", "\uff11,1,Bern,\uff171.5"),
        LISTED.replace("AF;RBBB", '"AF, RBBB"').replace("labels", "Label"),
        LISTED.replace("AF;RBBB", "\"['AF', 'RBBB']\"").replace("2,,", "2,[],"),
        '\ufeffPath;Patient;Labels;Site;Age\na;1;"RBBB; AF;";Bern;71,5\r\nb;2;;Bern;\nc;3;rbbb;Genf;45\n;;;;',
        "path,patient,label,site,age\na,1,AF,Bern,71.5\nb,2,,Bern,\nc,3,RBBB,Genf,45\na,1,RBBB,Bern,\n",
        LISTED.replace("AF;RBBB", "AF") + "a,1,RBBB,Bern,71.50\na,1,,Bern,NaN\nc,3,,Genf,n/a\n",
        "path;patient;AF;RBBB;site;age\na;1;TRUE;1,0;Bern;71,5\nb;2;FALSE;0.0;Bern\nc;3;no;1.0;Genf;45\n",
    ],
)
def test_every_way_of_writing_a_manifest_gives_one_result(folder, manifest):
    dataset = folder(manifest)
    assert (dataset.classes(), dataset.unit()) == (("AF", "RBBB"), "record")
    assert table(dataset) == [[1, 1], [0, 0], [0, 1]]
    assert [own.fields for own in read_all(dataset)] == [{"age": "71.5"}, {"age": "30"}, {"age": "45"}]


MARKS = "path,patient,sex,AF,smoker,LAD\na,1,0,1,1,\nb,2,1,,0,NA\nc,3,1,0,0,\n"


def test_label_columns_are_named_or_else_told(folder, listener):
    guessed = folder(MARKS)
    guessed.sources(listener)
    assert guessed.classes() == ("AF", "smoker") and "AF, smoker are taken as the labels" in listener.notes[0]
    for dataset in (folder(MARKS, label_columns=["af"]), folder(MARKS, input_fields=["smoker"])):
        assert table(dataset) == [[1], [None], [0]]
        first = read_all(dataset)[0]
        assert first.fields == {"age": "30", "sex": "0", "smoker": "1"} and first.findings["LAD"] is None


@pytest.mark.parametrize(
    ("manifest", "options", "message"),
    [
        (COLUMNS.replace("c,3,0", "c,3,x"), {}, "line 4 has 'x' under AF"),
        (COLUMNS, {"label_columns": ["RBB"]}, "no column 'RBB'. Did you mean 'RBBB'"),
        (LISTED + "a,2,AF,Bern,\n", {}, "line 5 lists a again, with other values"),
        ("path,patient,age\na,1,50\n", {}, "gives no labels"),
    ],
)
def test_a_faulty_manifest_names_the_fault(folder, manifest, options, message):
    with pytest.raises(EcgfedError, match=message):
        folder(manifest, **options).classes()


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (LISTED, "several labels in one: 'AF;RBBB'"),
        (COLUMNS, r'0/1 columns \(AF, RBBB\) are the labels, set task = "multilabel"'),
        ("path,patient,label\na,1,AF\na,1,RBBB\n", "as 'RBBB' after 'AF'"),
    ],
)
def test_a_single_label_run_refuses_them(folder, manifest, message):
    with pytest.raises(EcgfedError, match=message):
        load_config({"leads": ["II"]}, data=folder(manifest).path)


@pytest.mark.parametrize("cell", ["NA", "nan", "#N/A"])
def test_a_word_for_an_empty_cell_is_no_label(folder, cell):
    dataset = folder(LISTED.replace("2,,", f"2,{cell},"))
    assert all(f"'{cell}' may mean no label" in problems(dataset, *classes) for classes in ([], ["AF"]))
    assert not problems(dataset, "AF", cell)


def test_a_column_of_ticks_is_told_of(folder, listener):
    folder("path,patient,AF,RBBB\na,1,1,1\nb,2,,0\nc,3,,1\n").sources(listener)
    assert "no record has a 0 under AF." in listener.notes[-1]


def test_an_excel_manifest_is_refused(tmp_path, write_record):
    write_record(tmp_path / "a")
    (tmp_path / "manifest.xlsx").write_bytes(b"PK")
    for path in (tmp_path, tmp_path / "manifest.xlsx"):
        with pytest.raises(EcgfedError, match=r"manifest\.xlsx is an Excel file"):
            load_config({"task": "multilabel"}, data=path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_label_in_another_encoding_is_refused(folder, tmp_path, encoding):
    dataset = folder(COLUMNS)
    (tmp_path / "manifest.csv").write_text(COLUMNS.replace("AF", "Flimmern/Sägezahn"), encoding=encoding)
    with pytest.raises(EcgfedError, match="not UTF-8"):
        dataset.classes()


def notes(dataset, *classes):
    return "\n".join(dataset.notes(run_on(dataset, classes)))


def test_a_site_without_a_case_is_told_of_until_it_declares(folder):
    note = notes(folder(LISTED))
    assert "Genf has no case of AF" in note and 'unrecorded = { "Genf" = ["AF"] }' in note
    for declared, row in ((["af"], [None, 1]), ([], [0, 1])):
        dataset = folder(LISTED, unrecorded={"genf": declared})
        assert table(dataset) == [[1, 1], [0, 0], row] and not problems(dataset) and not notes(dataset)


def test_a_label_of_the_run_that_a_whole_manifest_lacks_is_told_of_or_unknown(folder):
    note = notes(folder("path,patient,labels\na,1,AF;RBB\nb,2,\nc,3,AF\n"), "AF", "SB")
    assert "no case of SB" in note and 'unrecorded = ["SB"]' in note and "ignores: RBB" in note
    dataset = folder(COLUMNS)
    config = run_on(dataset, ["RBBB", "SB"])
    assert not any(recording.others_absent for recording in read_all(dataset))
    assert "SB" not in "".join(dataset.notes(config))


@pytest.mark.parametrize(("name", "text"), [("age", "999"), ("age", "-1"), ("sex", "2"), ("sex", "W")])
def test_an_impossible_age_or_sex_is_no_input(folder, name, text):
    first, second, _ = read_all(folder(f"path,patient,labels,{name}\na,1,AF,{text}\nb,2,,1\nc,3,AF,0\n"))
    assert field_value(second, name) == 1
    with pytest.raises(UnusableRecordError, match=name):
        field_value(first, name)


def test_a_declaration_is_checked(folder):
    assert "no site 'Gnf'. Did you mean 'Genf'" in problems(folder(LISTED, unrecorded={"Gnf": ["AF"]}))
    assert "Bern has records with 'AF'" in problems(folder(LISTED, unrecorded=["AF"]))
    dataset = folder(LISTED, unrecorded=["LAD"])
    assert "no label 'LAD'" in problems(dataset) and not problems(dataset, "AF", "LAD")
    assert all(own.findings["LAD"] is None for own in read_all(dataset))


def test_regression_and_prediction_need_no_labels(folder, tmp_path):
    dataset = folder('path,patient,EF,smoker\na,1,"0,55",1\nb,2,"1,234",0\nc,3,50,0\nc,3,60,0\n', "number")
    assert dataset.unit() == "record" and not problems(dataset)
    assert [own.fields["ef"] for own in read_all(dataset)] == ["0.55", "1,234", "50;60"]
    assert read_manifest(tmp_path / "manifest.csv")[0].fields == {"ef": "0.55", "smoker": "1"}


def test_fingerprints_follow_whatever_the_run_can_see(folder, tmp_path):
    def first(manifest, targets, **options):
        return folder(manifest, targets, **options).sources(Observer())[0].fingerprint

    single = "path,patient,label,age\na,1,AF,50\nb,2,SB,60\n"
    assert first(single, "class") == f"{fingerprint(tmp_path / 'a')} AF of ('AF', 'SB')"
    for targets, options in (("labels", {}), ("number", {}), ("class", {"input_fields": ["age"]})):
        assert first(single, targets, **options) != first(single.replace("50", "51"), targets, **options)
    assert len({first(COLUMNS.replace("a,1,1,1", f"a,1,1,{mark}"), "labels") for mark in ("1", "0", "")}) == 3


def test_class_folders_and_copies_in_several(tmp_path, write_record):
    for stem in ("AF/p1/a", "AF;SB/p2/b", "SB/p3/c", "stray"):
        write_record(tmp_path / stem)
    shutil.copytree(tmp_path / "AF", tmp_path / "RBBB")
    dataset = Folder(path=str(tmp_path), targets="labels")
    *sources, stray = dataset.sources(Observer())
    assert dataset.classes() == ("AF", "RBBB", "SB") and dataset.names_patients()
    assert {source.patient: dataset.read(source).findings for source in sources} == {
        "p1": {"AF": True, "RBBB": True},
        "p2": {"AF": True, "SB": True},
        "p3": {"SB": True},
    }
    with pytest.raises(UnusableRecordError, match="no label"):
        dataset.read(stray)
