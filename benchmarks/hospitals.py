"""A disease that one hospital holds: the `hospitals` run beside plain FedAvg, within that hospital.

python -m benchmarks.hospitals [VARIANT]... [KEY=VALUE]... [--stand-in] [--seeds N...] [--out DIR]

Every patient is a test patient in one fold, so try ideas with `--stand-in`: it leaves out Brugada and
keeps RBBB at Shaoxing alone. Runs resume from `--out`.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ecgfed_core import run
from ecgfed_core.api import Result
from ecgfed_core.config.tables import parse_overrides
from ecgfed_core.data.assessment import assess
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.observer import Observer
from ecgfed_core.store.folder import PREDICTIONS
from ecgfed_plugins.shared.scores.intervals import RESAMPLES
from ecgfed_plugins.shared.scores.tally import log_odds

PUBLISHED_RECALL = 0.923
PLAIN = {"aggregator": "fedavg", "loss": "weighted_ce", "operating_point": "none"}
VARIANTS: dict[str, dict[str, Any]] = {
    "fedavg": PLAIN,
    "method": {},
    "loss-only": PLAIN | {"loss": "adjusted_ce"},
    "weights-only": PLAIN | {"aggregator": "class_weighted"},
    "point-only": {"aggregator": "fedavg", "loss": "weighted_ce"},
    "no-point": {"operating_point": "none"},
    **{name: PLAIN | {"aggregator": name} for name in ("fedprox", "fedadam", "median")},
}


class Task(NamedTuple):
    disease: str
    hospital: str
    overrides: dict[str, Any]


BRUGADA = Task("Brugada", "brugada_huca", {})
STAND_IN = Task(
    "RBBB",
    "cinc",
    {
        # Records of a class that is not listed are left out.
        "dataset": [
            "brugada_huca",
            {"name": "ptbxl", "diagnoses": {"Normal": ["NORM"], "Unused": ["CRBBB"]}},
            "cinc",
        ],
        "classes": ["Normal", "RBBB"],
        "operating_point.label": "RBBB",
    },
)


def specificity_at(recall: float, scores: np.ndarray, cases: np.ndarray) -> float:
    """A point of the ROC curve: its threshold is read off these scores, so no model was set to it."""
    found = int(np.ceil(recall * cases.sum()))
    return float(np.mean(scores[~cases] < np.sort(scores[cases])[-found]))


def at_published_recall(predictions: Predictions, label: int) -> str:
    scores, cases = log_odds(predictions.outputs, label), predictions.targets == label
    patients = [np.flatnonzero(predictions.patients == own) for own in np.unique(predictions.patients)]
    picks = np.random.default_rng(0).integers(len(patients), size=(RESAMPLES, len(patients)))
    draws = [np.concatenate([patients[index] for index in pick]) for pick in picks]
    values = [specificity_at(PUBLISHED_RECALL, scores[rows], cases[rows]) for rows in draws]
    low, high = np.quantile(values, [0.025, 0.975])
    return f"{specificity_at(PUBLISHED_RECALL, scores, cases):.3f} ({low:.2f} to {high:.2f})"


def figure(scores: dict[str, Any], name: str, key: str) -> str:
    ends = scores["intervals"]["per_class"][name][key]
    spread = "{:.2f} to {:.2f}".format(*ends) if ends else "too few patients for an interval"
    return f"{scores['per_class'][name][key]:.3f} ({spread})"


def describe(result: Result, task: Task) -> str:
    metrics, site = result.metrics, task.hospital
    own = Predictions.joined(
        [Predictions.load(path) for path in result.folder.glob(f"**/{site}/{PREDICTIONS}")]
    )
    within = assess(result.config.task, own, result.config.shape)
    figures = [f"{key} {figure(within, task.disease, key)}" for key in ("recall", "specificity", "auroc")]
    published = at_published_recall(own, metrics["classes"].index(task.disease))
    overall = [f"{name} {figure(metrics['test'], name, 'recall')}" for name in metrics["classes"]]
    suspended = [name for name, facts in metrics["sites"].items() if facts["suspended_rounds"]]
    return (
        f"  {task.disease} within {site}: {', '.join(figures)}\n"
        f"  specificity there at recall {PUBLISHED_RECALL}: {published}\n"
        f"  recall at all sites: {', '.join(overall)}\n"
        f"  suspended: {', '.join(suspended) or 'nobody'}; {metrics['seconds']:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help=f"KEY=VALUE, or any of: {', '.join(VARIANTS)}")
    parser.add_argument("--stand-in", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    task = STAND_IN if arguments.stand_in else BRUGADA
    settings = parse_overrides(word for word in arguments.words if "=" in word)
    names = [word for word in arguments.words if "=" not in word] or ["fedavg", "method"]
    if unknown := [name for name in names if name not in VARIANTS]:
        parser.error(f"no variant {unknown[0]}; choose from {', '.join(VARIANTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            for seed in arguments.seeds:
                overrides = task.overrides | VARIANTS[name] | settings | {"seed": seed}
                out = (arguments.out or Path(scratch)) / f"{task.disease}-{name}-{seed}"
                result = run("hospitals", overrides=overrides, out=out, resume=True, observer=Observer())
                print(f"{name}, seed {seed}\n{describe(result, task)}", flush=True)


if __name__ == "__main__":
    main()
