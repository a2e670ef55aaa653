from pathlib import Path

import numpy as np
import pytest
import wfdb

from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset.simulated import Simulated
from tests.support import TINY, train


@pytest.fixture(scope="session")
def beat_run(tmp_path_factory):
    changes = {"rounds": 6, "dataset.patients": 60, "prior_correction": 0.3}
    return train(TINY, changes, out=tmp_path_factory.mktemp("beats")).folder


@pytest.fixture(scope="session")
def record_run(tmp_path_factory):
    dataset = {"name": "simulated", "task": "diagnosis", "patients": 120}
    return train(TINY | {"dataset": dataset, "rounds": 5}, out=tmp_path_factory.mktemp("records")).folder


@pytest.fixture(scope="session")
def strangers():
    """Recordings of simulated patients that no run has seen."""

    def make(count, **options):
        dataset = Simulated(patients=count, seed=99, **options)
        return [dataset.read(source) for source in dataset.sources(Observer())]

    return make


@pytest.fixture(scope="session")
def save_wfdb():
    def save(path, recording, annotated=False, comments=()):
        path, leads = Path(path), list(recording.leads)
        path.parent.mkdir(parents=True, exist_ok=True)
        where = {"write_dir": str(path.parent)}
        signal = recording.signal.T.astype(float)
        header = {"fmt": ["16"] * len(leads), "comments": list(comments)}
        wfdb.wrsamp(path.name, recording.rate, ["mV"] * len(leads), leads, signal, **header, **where)
        if annotated:
            marks = recording.annotations
            wfdb.wrann(
                path.name, "atr", marks.samples, np.array(list("NSVFQ"))[marks.labels].tolist(), **where
            )

    return save
