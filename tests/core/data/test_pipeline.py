import importlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ecgfed_core import Catalog, EcgfedError, load_config
from ecgfed_core.contracts import ANNOTATIONS, Dataset
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.recording import UNLABELLED, Annotations, Source
from ecgfed_core.errors import UnusableRecordError
from ecgfed_core.observer import Observer
from ecgfed_core.storage import cache_home
from ecgfed_core.testing.samples import sample_recording
from tests.support import TINY, hooks_for, train


@pytest.fixture
def shelf(monkeypatch, tmp_path):
    """Recordings by name, served as a dataset, and the names that were read."""
    monkeypatch.setenv("ECGFED_CACHE", str(tmp_path / "cache"))

    class Shelf(Dataset):
        name = "shelf"

        def offers(self):
            return {ANNOTATIONS}

        def unit(self):
            return state.unit

        def classes(self):
            return ("a", "b", "c")

        def default_leads(self):
            return ("II",)

        def sources(self, observer):
            return [Source(name, name, str(record.signal.sum())) for name, record in state.records.items()]

        def read(self, source):
            state.reads.append(source.name)
            if not state.records[source.name].rate:
                raise UnusableRecordError("broken header")
            return state.records[source.name]

    class State:
        def __init__(self):
            self.records, self.reads = {"one": sample_recording(1), "two": sample_recording(2)}, []
            self.hooks, self.unit = hooks_for(Shelf), "beat"

        def load(self, observer=None, **run):
            config = load_config({"dataset": "shelf", "filter": "none"} | run, catalog=Catalog(self.hooks))
            return load_cohort(config, observer or Observer())

    state = State()
    return state


def test_beats_are_cut_once_and_kept_private(shelf):
    first, second = shelf.load(), shelf.load(seed=5, model={"name": "compact", "width": 8})
    assert shelf.reads == ["one", "two"]
    np.testing.assert_array_equal(first.inputs["signal"], second.inputs["signal"])
    peak = first.samples[0]
    np.testing.assert_array_equal(
        first.inputs["signal"][0, 0], shelf.records["one"].signal[0, peak - 99 : peak + 201]
    )
    np.testing.assert_allclose(
        first.record_inputs["template"][1], np.median(first.inputs["signal"][first.records == 1], 0)
    )
    assert all(path.stat().st_mode & 0o077 == 0 for path in [cache_home(), *cache_home().rglob("*")])


def test_only_the_inputs_that_the_model_asks_for_are_computed(shelf, monkeypatch):
    monkeypatch.setattr("ecgfed_plugins.shared.signal.beats.pattern_around", None)
    plain, rhythmic = shelf.load(model="attention_tcn"), shelf.load(model="spectral_mlp")
    assert (list(plain.inputs), list(rhythmic.inputs)) == (["signal"], ["signal", "rr"])
    assert not plain.record_inputs and not rhythmic.record_inputs


@pytest.mark.parametrize(
    "change",
    [{"filter": "bandpass"}, {"segmenter": {"before": 50}}, {"leads": ["V1"]}, {"leads": ["V1", "II"]}],
)
def test_changed_options_miss_the_cache(shelf, change):
    assert not np.array_equal(shelf.load().inputs["signal"], shelf.load(**change).inputs["signal"])


def test_changed_data_misses_the_cache(shelf):
    before = shelf.load()
    shelf.records["one"] = replace(shelf.records["one"], signal=2 * shelf.records["one"].signal)
    np.testing.assert_array_equal(shelf.load().inputs["signal"][0], 2 * before.inputs["signal"][0])


def test_an_edited_plugin_misses_the_cache(shelf, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    signals = []
    for gain in ("2", "10.0"):
        Path("gain.py").write_text(
            "from ecgfed_core.contracts import Filter\n"
            f"class Gain(Filter):\n name = 'gain'\n def apply(self, signal, rate): return signal * {gain}\n"
        )
        sys.modules.pop("gain", None)
        importlib.invalidate_caches()
        shelf.hooks[1:] = hooks_for(importlib.import_module("gain").Gain)
        signals.append(shelf.load(filter="gain").inputs["signal"])
    np.testing.assert_allclose(signals[1], 5 * signals[0], rtol=1e-5)


def test_a_run_is_not_resumed_on_changed_data(shelf):
    run = TINY | {"dataset": "shelf", "split": {"by": "beat"}}
    folder = train(run, out="run", plugins=shelf.hooks).folder
    shelf.records["one"] = sample_recording(3)
    with pytest.raises(EcgfedError, match="has changed since"):
        train(run, out="run", plugins=shelf.hooks, resume=True)
    (folder / "metrics.json").unlink()
    with pytest.raises(EcgfedError, match="has changed since"):
        train(run, out="run", plugins=shelf.hooks, resume=True)


def test_unusable_records_are_left_out_and_named_every_time(shelf, listener):
    good = sample_recording()
    shelf.records |= {
        "empty": replace(good, annotations=Annotations.empty()),
        "chest": replace(good, leads=("V2", "V3")),
        "stood": replace(good, leads=("V2", "V5"), stand_ins={"II": "V5"}),
        "broken": replace(good, rate=0),
    }
    shelf.load()
    assert shelf.load(listener).record_names == ["one", "two", "stood"]
    assert listener.notes == [
        "Left out (no beats): record empty.",
        "Left out (no lead II): record chest.",
        "V5 stands in for lead II: record stood.",
        "Left out (broken header): record broken.",
    ]
    result = train(TINY | {"dataset": "shelf", "split": {"by": "beat"}}, plugins=shelf.hooks)
    assert 'chest,True,no lead II,"it has V2, V3"' in (result.folder / "records.csv").read_text()


def test_identical_signals_are_one_patient(shelf, listener):
    one = shelf.records["one"]
    shelf.records["again"] = replace(one, signal=one.signal[::-1], leads=one.leads[::-1])
    assert shelf.load(listener).record_patients == ["one", "two", "one"]
    assert "identical twin: record again" in listener.notes[0]


def test_classes_are_chosen_by_name(shelf):
    every, some = shelf.load(), shelf.load(classes=["C", "a", "absent"])
    np.testing.assert_array_equal(some.targets, 1 - every.targets[every.targets != 1] // 2)


def test_unlabelled_beats_give_rhythm_but_no_examples(shelf):
    before = shelf.load()
    marks = shelf.records["one"].annotations
    labels = np.where(np.arange(len(marks.labels)) == 0, UNLABELLED, marks.labels)
    shelf.records = {"renamed": replace(shelf.records["one"], annotations=Annotations(marks.samples, labels))}
    np.testing.assert_array_equal(shelf.load().inputs["rr"], before.inputs["rr"][before.records == 0][1:])


def test_no_beats_at_all_is_an_error(shelf):
    with pytest.raises(EcgfedError, match=r"gave no examples.*no lead V9.*it has II, V1"):
        shelf.load(leads=["V9"])


def test_one_class_is_not_a_task(shelf):
    with pytest.raises(EcgfedError, match="all of one class"):
        train(
            TINY | {"dataset": "shelf", "split": {"by": "beat"}, "classes": ["a", "z"]}, plugins=shelf.hooks
        )


def test_one_signal_in_two_classes_is_refused_by_name(shelf):
    labelled = {name: replace(record, annotations=None, label=0) for name, record in shelf.records.items()}
    shelf.unit = "record"
    shelf.records = labelled | {"copy": replace(labelled["one"], label=1)}
    for _ in ("cut", "cached"):
        with pytest.raises(
            EcgfedError, match=r"same signal has two labels: one and copy\. .* one class.*multilabel"
        ):
            shelf.load(segmenter="qrs")
    assert shelf.load(segmenter="qrs", classes=["a", "c"]).record_names == ["one", "two"]
    config = load_config({"dataset": "shelf", "segmenter": "qrs"}, catalog=Catalog(shelf.hooks))
    assert load_cohort(config, Observer(), trained=True).record_patients == ["one", "two", "one"]


WRITER = """
from ecgfed_core import load_config
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.observer import Observer

class Pausing(Observer):
    def progress(self, task, done, total):
        if done == 1:
            input("writing\\n")

load_cohort(load_config({"dataset": {"patients": 2, "seconds": 10}, "filter": "none"}), Pausing())
"""


def test_a_killed_writers_waveforms_are_cleared_and_a_live_ones_are_not(shelf):
    def partials():
        return list(cache_home().rglob("*.partial"))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], text=True, **pipes) as writer:
        try:
            assert writer.stdout.readline() == "writing\n"
            written = partials()
            for partial in written:
                os.utime(partial, (0, 0))
            shelf.load()
            assert partials() == written != []
        finally:
            writer.kill()
    assert partials() == written != []
    shelf.load()
    assert partials() == []


def test_an_earlier_versions_waveforms_are_cleared_once_they_are_old(shelf):
    (partial := cache_home() / "unlocked/.signal.f32.abc.partial").parent.mkdir(parents=True)
    partial.touch()
    shelf.load()
    assert partial.exists()
    os.utime(partial, (0, 0))
    shelf.load()
    assert not partial.exists()
