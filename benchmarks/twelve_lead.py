"""The published 12-lead recipe beside its ablations and a classical model, overall and within one hospital.

python -m benchmarks.twelve_lead OUT_DIR [VARIANT]... [KEY=VALUE]...

Only HUCA has Brugada, so a model can score well overall by recognising the hospital. Runs resume.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ecgfed_core import load_config, run
from ecgfed_core.config import RunConfig
from ecgfed_core.config.tables import parse_overrides
from ecgfed_core.contracts import Decision
from ecgfed_core.data.assessment import assess, by_record, predictions_of
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.split import deal_sites
from ecgfed_core.observer import Observer
from ecgfed_core.store.folder import PREDICTIONS
from ecgfed_plugins.task.single_label import SingleLabel

RUN, HOSPITAL = "twelve-lead-resnet", "brugada_huca"
VARIANTS: dict[str, dict[str, Any]] = {
    "federated": {},
    "central": {"partitioner.sites": 1},
    "lead-ii": {"leads": ["II"]},
    "by-beat": {"split.by": "beat"},
    "forest": {},
}


def figure(scores: dict[str, Any], name: str, key: str) -> str:
    ends = scores["intervals"]["per_class"][name][key]
    spread = "{:.2f} to {:.2f}".format(*ends) if ends else "too few patients for an interval"
    return f"{scores['per_class'][name][key]:.3f} ({spread})"


def forest(cohort: Cohort, config: RunConfig) -> Predictions:
    """A central random forest on each record's median beat, with the federated run's patients."""
    holdings = deal_sites(cohort, config).values()
    train, test = (np.concatenate([getattr(own, part) for own in holdings]) for part in ("train", "test"))
    beats = np.split(cohort.inputs["signal"], np.flatnonzero(np.diff(cohort.records)) + 1)
    features = np.stack([np.median(own, 0)[:, ::4].ravel() for own in beats])
    records, first = np.unique(cohort.records[train], return_index=True)
    model = RandomForestClassifier(500, class_weight="balanced", random_state=config.seed)
    model.fit(features[records], cohort.targets[train[first]])
    logits = np.log(model.predict_proba(features) + 1e-4).astype(np.float32)
    return predictions_of(
        config.task, cohort, test, logits[cohort.records[test]], Decision(0 * logits[0], 0 * logits[0])
    )


def describe(predictions: Predictions, cohort: Cohort, keep: np.ndarray) -> str:
    scores = assess(SingleLabel(), predictions.rows(keep), cohort.shape)
    recalls = " ".join(f"{row['recall']:.3f}" for row in scores["per_class"].values() if row["support"])
    return (
        f"{keep.sum()} records, accuracy {scores['accuracy']:.3f}, "
        f"balanced {scores['balanced_accuracy']:.3f}, recalls {recalls}, "
        f"Brugada ({scores['per_class']['Brugada']['support']}) AUROC {figure(scores, 'Brugada', 'auroc')}"
    )


def main(out: str, *arguments: str) -> None:
    settings = parse_overrides(argument for argument in arguments if "=" in argument)
    for name in [argument for argument in arguments if "=" not in argument] or VARIANTS:
        config = load_config(RUN, overrides=VARIANTS[name] | settings)
        cohort = load_cohort(config, Observer())
        if name == "forest":
            predictions = forest(cohort, config)
        else:
            result = run(config.table(), out=Path(out) / name, resume=True)
            predictions = Predictions.joined(
                [Predictions.load(path) for path in result.folder.rglob(PREDICTIONS)]
            )
            predictions = by_record(config.task, predictions, cohort.shape)
            suspended = sum(len(site["suspended_rounds"]) for site in result.metrics["sites"].values())
            print(f"{name}: {result.metrics['seconds']:.0f} s, {suspended} site-rounds suspended")
        at_hospital = np.array(cohort.record_sites)[predictions.records] == HOSPITAL
        print(f"{name}, overall: {describe(predictions, cohort, np.ones_like(at_hospital))}")
        print(f"{name}, within HUCA: {describe(predictions, cohort, at_hospital)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
