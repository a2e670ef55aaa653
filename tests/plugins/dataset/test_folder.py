import pickle
import re
import shutil

import numpy as np
import pytest
import wfdb
from pydantic import ValidationError

from ecgfed_core import load_config
from ecgfed_core.contracts import ANNOTATIONS
from ecgfed_core.data.leads import STANDARD_LEADS
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.observer import Observer
from ecgfed_core.testing import DatasetSuite
from ecgfed_core.testing.samples import sample_recording
from ecgfed_plugins.dataset.folder import Folder
from ecgfed_plugins.dataset.formats import NeedsOptionError

SIGNAL = sample_recording().signal[0, :720]


def write(root, *names, leads=("II", "V1"), titles="fs = 360\nUnits: mV\n"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        table = np.transpose([SIGNAL] * len(leads))
        np.savetxt(root / name, table, "%.3f", ",", header=titles + ",".join(leads), comments="")
    return root


def write_records(root, *names, annotated=True):
    for name in names:
        (root / f"{name}.dat").write_bytes(np.rint(SIGNAL * 200).astype("<i2").tobytes())
        (root / f"{name}.hea").write_text(f"{name} 1 360 720\n{name}.dat 16 200/mV 16 0 0 0 0 MLII\n")
        if annotated:
            marks = wfdb.Annotation(name, "atr", np.array([100, 400]), symbol=["N", "V"])
            wfdb.write_annotations(root / f"{name}.atr", marks)
    return root


def outcomes(plugin):
    """By name: the patient, the site, and the class or the reason for being left out."""

    def outcome(source):
        try:
            recording = plugin.read(source)
        except UnusableRecordError as error:
            return error.reason
        labels = recording.annotations.labels if recording.annotations else [recording.label]
        return "".join(plugin.classes()[label] for label in labels)

    return {
        source.name: (source.patient, source.site, outcome(source)) for source in plugin.sources(Observer())
    }


def opened(path, **options):
    return Folder(**Folder.options_for(path), **options)


class TestClassFolders(DatasetSuite):
    @pytest.fixture(autouse=True)
    def _plugin(self, tmp_path):
        self.plugin = opened(write(tmp_path / "data", "A/p1/1.csv", "B/p2/1.csv"), units=200, rate=360)


class TestAnnotatedRecords(DatasetSuite):
    @pytest.fixture(autouse=True)
    def _plugin(self, tmp_path):
        self.plugin = opened(write_records(tmp_path, "a", "b"))


def test_class_folders(tmp_path):
    write(tmp_path, "RBBB/007/a.csv", "Normal/007/2020/a.csv", "Normal/p2.txt", "stray.csv")
    write_records(tmp_path / "RBBB/007", "holter")
    (tmp_path / "docs").mkdir()
    for name in ("docs/notes.txt", "RBBB/007/a.pdf", "RBBB/007/b.csv"):
        (tmp_path / name).write_text("Seen in clinic.")
    plugin = opened(tmp_path)
    assert (plugin.classes(), plugin.unit(), plugin.offers()) == (("Normal", "RBBB"), "record", ())
    assert outcomes(plugin) == {
        "Normal/007/2020/a.csv": ("007", "", "Normal"),
        "Normal/p2.txt": ("p2", "", "Normal"),
        "RBBB/007/a.csv": ("007", "", "RBBB"),
        "RBBB/007/b.csv": ("007", "", "not a table of numbers"),
        "RBBB/007/holter": ("007", "", "RBBB"),
        "docs/notes.txt": ("notes", "", "not a table of numbers"),
        "stray.csv": ("stray", "", "no label"),
    }


@pytest.mark.parametrize("header", ["", "epoch,value", "V1,V2"])
def test_a_table_of_results_is_no_class(tmp_path, header):
    (write(tmp_path, "A/1.csv", "B/2.csv") / "results").mkdir()
    np.savetxt(tmp_path / "results/loss.csv", SIGNAL[:60].reshape(-1, 2), "%.3f", ",", header=header)
    plugin = opened(tmp_path)
    assert plugin.classes() == ("A", "B")
    assert outcomes(plugin)["results/loss.csv"][2] == "unclear rate"


def test_a_long_table_that_would_leave_its_class_empty_is_asked_about(tmp_path):
    write(write(tmp_path, "A/1.csv", "B/2.csv"), "C/3.csv", leads=["value"], titles="")
    with pytest.raises(EcgfedError, match=r"class 'C' would be empty: .*3\.csv .*rate=HZ.* no ECG"):
        opened(tmp_path).sources(Observer())
    assert outcomes(opened(tmp_path, rate=360, units="mV", leads=["II"]))["C/3.csv"][2] == "C"


@pytest.mark.parametrize(("name", "given"), [("Manifest.csv", "."), ("list.txt", "list.txt")])
def test_a_manifest_as_a_spreadsheet_saves_it(tmp_path, name, given):
    write(tmp_path, "ecg/a.csv", "ecg/b.csv", "ecg/c.csv", "ecg/unlisted.csv")
    rows = [
        "\ufeffStudy 12;;;;",
        "Site; LABEL;Patient ID;Path;age",
        "Zürich;Normal;007;ecg\\a.csv;50",
        ";;;;",
        "Zu\u0308rich;normal. ;7;./ecg/b.csv",
        "Zürich;Normal;007;ecg/a.csv;50",
        'Bern;"RBBB; complete";NA;ecg/gone.csv;',
        "Bern;;9;ecg/c.csv;",
    ]
    (tmp_path / name).write_bytes("\r\n".join(rows).encode())
    plugin = opened(tmp_path / given)
    assert plugin.classes() == ("Normal", "RBBB; complete")
    assert outcomes(plugin) == {
        "ecg/a.csv": ("007", "Zürich", "Normal"),
        "ecg/b.csv": ("7", "Zürich", "Normal"),
        "ecg/c.csv": ("9", "Bern", "no label"),
        "ecg/gone.csv": ("NA", "Bern", "missing file"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no 'path' column"),
        ("path,label\na.csv,A", "no 'patient' column"),
        ("path,patient,label,Label\na.csv,1,A,B", "2 'label' columns"),
        ("path,patient,label\n", "no rows"),
        ("path,patient\na.csv,1", "Add a 'label' column"),
        ("path,patient,label\na.csv,1,A\nb.csv,,B", "line 3 has no patient"),
        ("path,patient,label\na.csv,1,RBBB, complete", "line 2 has more cells"),
        (
            "path,patient,label\na.csv,1,A\n./a.csv,1,B",
            r"line 3 lists \./a\.csv again, as 'B' after 'A'.*multilabel",
        ),
        ("path,patient,label\na.csv,1,A\n./a.csv,2,A", r"line 3 lists \./a\.csv again, with other values"),
        ("path,patient,label,site\na.csv,1,A,x\nb.csv,1,B,y", "line 3 has patient '1' at 'y'"),
        ("path,patient,label\na.csv,Müller,A", "line 2 is not UTF-8"),
        ('path,patient,label\na.csv,1,"A\nb.csv,2,B', "line 3 has a line break .* in the label"),
        ("path,patient,label\na.csv,1,A\0\nb.csv,2,A", "line 2 has .* control character in the label"),
        pytest.param(("path" + "," * 9000 + "\n") * 20, "no 'path' column", id="wide"),
        ("path,patient,label\nelsewhere.csv,1,A", r"No recording .* can be read.*missing file"),
    ],
)
def test_a_faulty_manifest_names_the_fault(tmp_path, text, message):
    (write(tmp_path, "a.csv", "b.csv") / "manifest.csv").write_bytes(text.encode("cp1252"))
    with pytest.raises(EcgfedError, match=message):
        opened(tmp_path).default_leads()


def test_annotated_records_alone_and_with_a_manifest(tmp_path):
    write_records(write_records(tmp_path, "a", "b"), "c", annotated=False)
    plugin = opened(tmp_path)
    assert (plugin.classes(), plugin.unit(), plugin.offers()) == (tuple("NSVFQ"), "beat", {ANNOTATIONS})
    assert outcomes(plugin) == {
        "a": ("a", "", "NV"),
        "b": ("b", "", "NV"),
        "c": ("c", "", "no beat annotations"),
    }
    assert outcomes(opened(tmp_path / "b.hea")) == {"b": ("b", "", "NV")}
    (tmp_path / "manifest.csv").write_text("path,patient,site\na,01,x\nb.hea,01,x\n")
    assert outcomes(opened(tmp_path)) == {"a": ("01", "x", "NV"), "b": ("01", "x", "NV")}


def test_paths_that_give_no_labels(tmp_path):
    assert Folder.options_for(tmp_path) is None
    for path in (write(tmp_path, "a.csv", "b.csv"), tmp_path / "a.csv"):
        with pytest.raises(EcgfedError, match="class/patient/ folders"):
            load_config({}, data=path)


def test_a_lone_class_must_be_known_to_the_run(tmp_path):
    write(tmp_path, "both/A/1.csv", "both/B/2.csv", "first/a/3.csv", "third/C/4.csv")

    def classes(*folders, **run):
        datasets = [{"name": "folder", "path": str(tmp_path / folder)} for folder in folders]
        return load_config({"dataset": datasets, **run}).shape.classes

    assert classes("both", "first") == ["A", "B"]
    assert classes("both", "third", classes=["C", "B", "A"]) == ["C", "B", "A"]
    assert classes("first", "third", classes=["A", "C"]) == ["A", "C"]
    for folders, run in [
        (["third"], {}),
        (["both", "third"], {}),
        (["both", "third"], {"classes": ["A", "B"]}),
    ]:
        with pytest.raises(EcgfedError, match=r"third has only the class 'C'.*'classes'"):
            classes(*folders, **run)


@pytest.mark.parametrize(
    ("names", "named"),
    [
        (["A/p1/1.csv", "B/p2/2020/1.csv", "unlabelled.csv"], True),
        (["A/1.csv", "B/2.csv"], False),
        (["A/p1/1.csv", "B/p2/1.csv", "B/3.csv"], False),
    ],
)
def test_only_a_patients_folder_names_a_patient(tmp_path, names, named):
    (write(tmp_path, *names) / "A/notes.txt").write_text("Seen in clinic.")
    assert opened(tmp_path).names_patients() is named
    assert opened(tmp_path, one_record_per_patient=True).names_patients() is True


def test_annotated_records_name_patients_only_through_a_manifest(tmp_path):
    assert not opened(write_records(tmp_path, "a", "b")).names_patients()
    (tmp_path / "manifest.csv").write_text("path,patient\na,1\nb,1\n")
    assert opened(tmp_path).names_patients()


@pytest.mark.parametrize(
    ("leads", "expected"),
    [
        (("I", "II", "V1", "V2", "V3", "V4", "V5", "V6"), STANDARD_LEADS),
        (("V5", "II"), ("II",)),
        (("V5", "V2"), ("V5",)),
    ],
)
def test_default_leads_suit_most_recordings(tmp_path, leads, expected):
    write(write(tmp_path, "A/0.csv", leads=["aVF"]), "A/1.csv", "B/2.csv", leads=leads)
    assert opened(tmp_path).default_leads() == expected


def test_one_odd_file_is_left_out_and_several_need_the_option(tmp_path):
    write(tmp_path, "A/1.csv", "A/2.csv", "B/3.csv", "B/4.csv")
    assert outcomes(opened(write(tmp_path, "B/5.csv", titles="")))["B/5.csv"][2] == "unclear rate"
    write(tmp_path, "B/6.csv", titles="")
    for options, option in (({}, "rate"), ({"rate": 360}, "units")):
        with pytest.raises(NeedsOptionError, match=rf"5\.csv .* --set dataset\.{option}="):
            opened(tmp_path, **options).sources(Observer())
    assert outcomes(opened(tmp_path, rate=360, units="mV"))["B/5.csv"][2] == "B"


def test_a_lone_file_for_each_class_needs_the_option_too(tmp_path):
    with pytest.raises(NeedsOptionError):
        opened(write(tmp_path, "A/1.csv", "B/2.csv", titles="")).default_leads()


@pytest.mark.parametrize("units", ["furlongs", 0, -200])
def test_units_are_checked(units):
    with pytest.raises(ValidationError, match="not a unit"):
        Folder(path="absent", units=units)


def test_the_scan_is_kept_and_is_no_part_of_the_options(tmp_path):
    plugin = opened(write(tmp_path / "one", "A/1.csv", "B/2.csv"))
    assert (plugin.classes(), plugin.default_leads()) == (("A", "B"), ("II",))
    shutil.rmtree(tmp_path / "one")
    assert pickle.loads(pickle.dumps(plugin)).classes() == plugin.classes() == ("A", "B")
    assert plugin == Folder(path=plugin.path) and hash(plugin) == hash(Folder(path=plugin.path))
    assert plugin.table() == {"name": "folder", "path": plugin.path}
    other = write(tmp_path / "other", "C/1.csv", "D/2.csv")
    assert plugin.model_copy(update={"path": str(other)}).classes() == ("C", "D")


def test_a_second_run_sees_new_labels(tmp_path):
    manifest = write(tmp_path, "a.csv", "b.csv") / "manifest.csv"
    plugin, seen = Folder(path=str(manifest)), []
    for first, second in ("BC", "CB", "BA"):
        manifest.write_text(f"path,patient,label\na.csv,1,{first}\nb.csv,2,{second}\n")
        assert outcomes(plugin)["a.csv"][2] == first
        seen.append(plugin.sources(Observer())[0].fingerprint)
    assert len(set(seen)) == 3


def test_real_annotated_records(real_data):
    plugin = opened(real_data / "mitdb")
    assert (len(plugin.sources(Observer())), plugin.unit(), plugin.default_leads()) == (48, "beat", ("II",))


def classes_of(root, labels, **run):
    """Of a run on a manifest with these labels. Its files need not be read for that."""
    rows = "".join(f'{number}.csv,{number},"{label}"\n' for number, label in enumerate(labels))
    (root / "manifest.csv").write_text("path,patient,label\n" + rows)
    return load_config({"leads": ["II"], **run}, data=root).shape.classes


@pytest.mark.parametrize(
    "label", [*(f"AF{mark}RBBB" for mark in [*";,|+&/ _", "; ", " + ", " and "]), "['AF', 'RBBB']", "LAD;TAb"]
)
def test_several_labels_in_one_are_refused_by_name(tmp_path, label):
    labels = ["AF", "RBBB", label]
    with pytest.raises(EcgfedError, match=rf"several labels in one: '{re.escape(label)}'\. .*multilabel"):
        classes_of(tmp_path, labels)
    assert classes_of(tmp_path, labels, classes=labels) == labels


@pytest.mark.parametrize("task", ["single_label", "multilabel"])
@pytest.mark.parametrize(
    "label",
    [
        *("1st AVB_RBBB", "Atrial fibrillation RBBB", "AF with RBBB", "AF.RBBB", "AF+RBBB", "AF (RBBB)"),
        *("rbbb w/ atrial-fibrillation", "AF RBBB 1st AVB", "AF\u2013RBBB"),
    ],
)
def test_a_label_made_of_others_is_refused_until_it_is_named_or_mapped(tmp_path, label, task):
    parts = ["1st AVB", "AF", "Atrial fibrillation", "RBBB"]
    labels = [*parts, label]
    for run in ({}, {"classes": ["AF", "RBBB"]}):
        with pytest.raises(EcgfedError, match=f"several labels in one: '{re.escape(label)}'"):
            classes_of(tmp_path, labels, task=task, **run)
    assert classes_of(tmp_path, labels, task=task, classes=labels) == labels
    assert sorted(classes_of(tmp_path, labels, task=task, label_map={label: "RBBB"})) == parts


@pytest.mark.parametrize(
    ("labels", "label_map", "classes"),
    [
        (["AF", "CRBBB", "RBBB"], {"crbbb": "rbbb"}, ["AF", "RBBB"]),
        (["AF", "CRBBB", "IRBBB"], {"CRBBB": "Block", "IRBBB": "block"}, ["AF", "Block"]),
        (["AF", "AF;RBBB", "RBBB"], {"AF;RBBB": "AF"}, ["AF", "RBBB"]),
        (["AF", "AF;RBBB"], {"AF;RBBB": "both"}, ["AF", "both"]),
        (
            [*range(20, 60)],
            {str(age): "old" if age > 39 else "young" for age in range(20, 60)},
            ["young", "old"],
        ),
    ],
)
def test_labels_are_judged_once_they_are_mapped(tmp_path, labels, label_map, classes):
    assert classes_of(tmp_path, labels, label_map=label_map) == classes


@pytest.mark.parametrize("task", ["single_label", "multilabel"])
@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"label_map": {"CRBB": "RBBB"}}, "has no label 'CRBB'. Did you mean 'CRBBB'"),
        ({"label_map": {"CRBBB": "RBBB", "crbbb": "AF"}}, "'crbbb' counts as 'RBBB' and as 'AF'"),
        ({"label_map": {"CRBBB": "RBB"}, "classes": ["AF", "RBBB"]}, "'RBB' is not among 'classes'"),
        ({"classes": ["AF", "af", "RBBB"]}, "differ only in letter case"),
        ({"label_map": {"RBBB": "Block"}, "classes": ["SB", "Block"]}, "several labels in one: 'AF RBBB'"),
    ],
)
def test_a_slip_in_the_map_is_refused(tmp_path, task, run, message):
    with pytest.raises(EcgfedError, match=message):
        classes_of(tmp_path, ["AF", "SB", "CRBBB", "RBBB", "AF RBBB"], task=task, **run)


def test_a_run_may_leave_out_a_list_only_if_it_has_none_of_its_classes(tmp_path):
    assert classes_of(tmp_path, ["AF", "SB", "LAD;TAb"], classes=["AF", "SB"]) == ["AF", "SB"]
    with pytest.raises(EcgfedError, match="several labels in one: 'AF;TAb'"):
        classes_of(tmp_path, ["AF", "SB", "AF;TAb"], classes=["AF", "SB"])


@pytest.mark.parametrize(
    "labels",
    [
        [*range(18, 93)] * 3,
        [*(f"{age} years" for age in range(18, 40)), ">89", "unknown"] * 3,
        [71, 34, 55, 62, 48, 80],
        ["0,55", "0,6", "0,35"] * 3,
        [f"case-{letter}" for letter in "abcdefghijkl"],
    ],
)
def test_measurements_are_no_classes(tmp_path, labels):
    with pytest.raises(EcgfedError, match=rf"its {len(set(labels))} labels, .* look like measurements"):
        classes_of(tmp_path, labels)
    named = sorted(set(map(str, labels)))
    assert classes_of(tmp_path, labels, classes=named) == named


@pytest.mark.parametrize(
    "labels",
    [
        ["RBBB", "incomplete RBBB", "ST/T change", "non-RBBB", "N/A", "Brugada+", "Brugada-", "1st degree"],
        ["AF", "RBBB", "AF with RVR", "AF without RBBB", "A", "B", "AB", "type 1", "type 1 Brugada"],
        [1, 1.5, 5],
        [0, 1, 2, 3, 4],
        ["0.0", "1.0", "2.0"],
        [*range(10)] * 2,
        [f"type {letter}" for letter in "abcdefghijklmnop"] * 2,
    ],
)
def test_ordinary_labels_are_classes(tmp_path, labels):
    assert classes_of(tmp_path, labels) == sorted(set(map(str, labels)))
