import csv
from types import SimpleNamespace

import pytest

from ecgfed_core import hookimpl, run
from ecgfed_core.config.catalog import CONTRACTS, HOOKS
from ecgfed_core.federation.bookkeeping import Books
from ecgfed_core.observer import Observer
from ecgfed_core.storage import load_arrays

# For child processes: their threads would spin against the other tests.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
TINY = {
    "rounds": 3,
    "report": False,
    "dataset": {"name": "simulated", "patients": 24, "seconds": 40},
    "partitioner": {"name": "iid", "sites": 3},
    "model": {"name": "compact", "width": 8, "hidden": 16},
    "train": {"learning_rate": 0.01, "precision": "fp32"},
    "transport": "plain",
    "runtime": {"workers": 1},
}


def train(spec, overrides=None, **arguments):
    return run(spec, overrides=overrides, **{"observer": Observer(), **arguments})


def train_and_stop(spec, overrides, after_round, out):
    """Leave a run as Ctrl-C would, just after that round was saved."""
    save = Books._save

    def crashing(books, settled):
        save(books, settled)
        if books._state.round == after_round:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Books, "_save", crashing)
        train(spec, overrides, out=out)


def hooks_for(*plugins):
    """Objects that register these plugin classes, for `plugins=`."""

    def hooks(plugin):
        return SimpleNamespace(
            **{HOOKS[CONTRACTS[plugin.hook_point]]: hookimpl(lambda register: register(plugin))}
        )

    return [hooks(plugin) for plugin in plugins]


def history(result, site=None):
    with (result.folder / "history.csv").open() as file:
        return [row for row in csv.DictReader(file) if site in (None, row["site"])]


def model_bytes(result):
    return (result.folder / "model.safetensors").read_bytes()


def stored_weights(path):
    return load_arrays(path)[0]["weights"]
