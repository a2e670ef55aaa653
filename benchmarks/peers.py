"""The whole job, from records on disk to test metrics, beside plain Flower and PyTorch.

python -m benchmarks.peers [attention_tcn] [compact] [resnet18]

It needs the `bench` extra, and Linux: Ray runs in a network namespace with nothing but loopback. ecgfed
keeps its defaults, so it also seals every message, probes each site's health and writes a report.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.commands import ECGFED, timed
from ecgfed_core import load_config
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.split import deal_sites
from ecgfed_core.observer import Observer
from ecgfed_plugins.shared.files import data_home

SHARED = {
    "loss": "ce",
    "aggregator": {"name": "fedavg", "fraction": 1.0},
    "prior_correction": 0.0,
    "split": {"by": "patient"},
}
JOBS = {
    "attention_tcn": {
        "extends": "paper-tcn",
        "rounds": 2,
        "dataset": {"records": [106, 119, 200, 208, 209, 213, 217, 222, 223, 228, 232, 233]},
        "partitioner": {"name": "iid", "sites": 4},
        "train": {"epochs": 2},
    },
    "compact": {"extends": "mitdb"},
    "resnet18": {
        "extends": "twelve-lead-resnet",
        "rounds": 4,
        "dataset": "brugada_huca",
        "classes": ["Normal", "Brugada"],
        "model": {"pretrained": False},
    },
}
OFFLINE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def plain_job(run: Path) -> dict:
    config = load_config(run)
    cohort = load_cohort(config, Observer())

    def records(rows: np.ndarray) -> list[tuple[str, int | None]]:
        numbers, first = np.unique(cohort.records[rows], return_index=True)
        names = [cohort.record_names[number] for number in numbers]
        if cohort.shape.unit == "beat":
            return [(str(data_home() / "mitdb" / name), None) for name in names]
        stems = [str(data_home() / "brugada-huca/files" / name / name) for name in names]
        return list(zip(stems, cohort.targets[rows[first]].tolist(), strict=True))

    holdings = deal_sites(cohort, config).values()
    return config.train.model_dump() | {
        "decay": config.train.decay if config.train.schedule == "exponential" else 1.0,
        "model": config.model.name,
        "rounds": config.rounds,
        "leads": len(cohort.shape.leads),
        "classes": len(cohort.shape.classes),
        "sites": [{role: records(rows) for role, rows in vars(holding).items()} for holding in holdings],
        "scratch": str(run.parent),
    }


def race(name: str, scratch: Path) -> str:
    (run := scratch / "run.toml").write_text(tomli_w.dumps(JOBS[name] | SHARED))
    (job := scratch / "job.json").write_text(json.dumps(plain_job(run)))
    # With this file in its home, Ray does not ask cloud metadata addresses where it is running.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    ours = timed([ECGFED, "run", str(run), "--out", str(scratch / "out")], {"ECGFED_CACHE": str(scratch)})
    plain = timed(
        [*LOOPBACK_ONLY, sys.executable, "-m", "benchmarks.plain_flower", str(job)],
        OFFLINE | {"HOME": str(scratch), "PYTHONPATH": paths},
    )
    assert ours.code == plain.code == 0, ours.output + plain.output
    metrics = json.loads((scratch / "out" / "metrics.json").read_text())
    accuracy = json.loads((scratch / "metrics.json").read_text())["accuracy"]
    test, precision = metrics["test"], next(iter(metrics["sites"].values()))["precision"]
    return (
        f"{name}: {plain.seconds / ours.seconds:.1f}x\n"
        f"  plain, fp32: {plain}, accuracy per beat {accuracy:.3f}\n"
        f"  ecgfed, {precision}: {ours}, accuracy per {test['unit']} {test['accuracy']:.3f}"
    )


if __name__ == "__main__":
    for model in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            print(race(model, Path(folder)), flush=True)
