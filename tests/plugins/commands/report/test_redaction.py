import pytest

from ecgfed_plugins.commands.report.redaction import Redactor


@pytest.mark.parametrize(
    "table",
    [
        {"dataset": {"name": "folder", "path": "smith"}},
        {"dataset": [{"name": "cinc"}, {"name": "mitdb", "records": ["smith"]}]},
        {"dataset": {"name": "theirs", "only": [4711], "labels": {"smith": 1}}},
        {"init_from": "smith"},
        {"model": {"name": "resnet18", "weights": "smith.safetensors"}},
        {"transport": [{"name": "theirs", "keys": ["C:\\smith"]}]},
        {"description": "From /data/John smith"},
        {"description": "Without smith", "dataset": {"name": "theirs", "skip": "smith"}},
    ],
)
def test_paths_and_record_names_are_hidden(table):
    shown = str(Redactor().config(table))
    assert "smith" not in shown and "4711" not in shown and "[redacted" in shown


def test_other_settings_stay():
    table = {
        "description": "Two leads",
        "classes": ["AF/AFL", "Normal"],
        "train": {"optimizer": "adam", "milestones": [3]},
        "dataset": {"name": "folder", "rate": 250.0, "units": "uV", "leads": ["II"]},
    }
    assert Redactor().config(table) == table


def test_equal_secrets_get_equal_marks():
    redactor = Redactor()
    marks = [redactor.config({"init_from": path})["init_from"] for path in ("a", "b", "a")]
    assert marks[0] == marks[2] != marks[1]


def test_a_note_loses_only_what_it_quotes():
    redactor = Redactor()
    redactor.config({"init_from": "/runs/John Smith"})
    assert redactor.text("Not what /runs/John Smith was trained on.") == "Not what [redacted] was trained on."
    assert redactor.text("See /runs/John Smith/jones") == "See [redacted]"
