"""The `mitdb-inter` run over three seeds: on DS2, or cross-validated over DS1's patients.

python -m benchmarks.inter_patient [--cross-validate] [--seeds 0 1 2] [--out FOLDER] [--set KEY=VALUE]

Make choices with --cross-validate, which never reads DS2.
"""

import argparse
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ecgfed_core import run
from ecgfed_core.api import Result
from ecgfed_core.config.tables import parse_overrides
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.observer import Observer
from ecgfed_core.store.folder import PREDICTIONS, RunFolder
from ecgfed_plugins.commands.evaluate.evaluation import evaluate
from ecgfed_plugins.dataset.mitdb import DS1, DS2
from ecgfed_plugins.shared.scores.tally import Tally

WITHIN_DS1 = {"dataset.records": DS1.split(), "split.named": None, "split.folds": 5}
DETECTED = {"dataset.records": DS2.split(), "segmenter": "qrs"}
# Three quarters of DS2's S beats; and the person who is also DS1's record 201.
MOSTLY_S, SEEN_PERSON = "232", "202"


def figures(title: str, scores: Mapping[str, Any]) -> dict[str, float]:
    """F1 by class, counting a class that is neither present nor called as 0."""
    f1 = {name: row["f1"] or 0.0 for name, row in scores["per_class"].items()}
    return {f"{title}: mean F1 of N, S, V": fmean(f1[name] for name in "NSV")} | {
        f"{title}: F1 of {name}": value for name, value in f1.items()
    }


def in_full(title: str, scores: Mapping[str, Any]) -> dict[str, float]:
    return figures(title, scores) | {
        f"{title}: {key} of {name}": row[key] or 0.0
        for key in ("recall", "precision")
        for name, row in scores["per_class"].items()
    }


def without(result: Result, record: str) -> dict[str, Any]:
    """The run's own test predictions, less one record's."""
    cohort, sites = load_cohort(result.config, Observer()), RunFolder(result.folder).sites
    test = Predictions.joined(
        [Predictions.load(sites / name / PREDICTIONS) for name in result.metrics["sites"]]
    )
    kept = test.records != cohort.record_names.index(record)
    return Tally.count(test.outputs[kept], test.targets[kept]).scores(cohort.shape.classes)


def on_ds2(result: Result) -> dict[str, float]:
    # The same model, with the detector's missed and false beats counted as errors.
    detected = evaluate(result.folder, "mitdb", overrides=DETECTED)["test"]
    return (
        in_full("DS2", result.metrics["test"])
        | figures(f"Without {MOSTLY_S}", without(result, MOSTLY_S))
        | figures(f"Without {SEEN_PERSON}", without(result, SEEN_PERSON))
        | figures("From detected peaks", detected.get("end_to_end", detected))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cross-validate", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="keeps the runs, and reads those already there")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    changes = (WITHIN_DS1 if options.cross_validate else {}) | parse_overrides(options.set)

    columns = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seeds:
            out = (options.out or Path(scratch)) / f"{'ds1' if options.cross_validate else 'ds2'}-{seed}"
            overrides = changes | {"seed": seed}
            result = run(
                "mitdb-inter", overrides=overrides, out=out, resume=out.exists(), observer=Observer()
            )
            scores = in_full("DS1", result.metrics["test"]) if options.cross_validate else on_ds2(result)
            columns.append(scores | {"Seconds": result.metrics["seconds"]})
    print(f"{'Seed':40}", *(f"{seed:8}" for seed in options.seeds), f"{'Mean':>8}", f"{'SD':>8}")
    for title in columns[0]:
        row = [column[title] for column in columns]
        print(
            f"{title:40}",
            *(f"{value:8.3f}" for value in (*row, np.mean(row), np.std(row, ddof=len(row) > 1))),
        )


if __name__ == "__main__":
    main()
