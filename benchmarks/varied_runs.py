"""Small runs that differ in all that could sway suspension: data, sites, split, model, privacy and seed."""

from functools import partial
from typing import Any

import numpy as np

from ecgfed_plugins.dataset.mitdb import RECORDS

HOSPITALS = {"extends": "hospitals-single-label", "operating_point": "none"}
FAMILIES = ("simulated beats", "mitdb", "hospitals", "simulated diagnoses", "mitdb", "brugada")
RECORD_FAMILIES = ("multilabel", "regression")


def varied_run(seed: int) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A description, a run and its overrides, all drawn from the seed."""
    rng = np.random.default_rng(seed)
    either = partial(_either, rng)
    family, private = FAMILIES[seed % len(FAMILIES)], rng.random() < 0.45
    sites, by, model = either(2, 3, 4, 5, 8), "patient", either("lead_attention", "spectral_mlp")
    partitioner = {"name": either("iid", "label_skew", "dirichlet"), "sites": sites}
    spec: dict[str, Any] = {"extends": "quickstart", "train": {"epochs": 1}}
    if annotated := family in ("simulated beats", "mitdb"):
        by, model = either("patient", "beat"), either("compact", "spectral_mlp", "contrast")
    if private and family == "mitdb":
        by = (
            "beat"  # By patient, no site would have the three validation patients that it takes to be judged.
        )
    if family == "simulated beats":
        spec["dataset"] = {"name": "simulated", "patients": either(40, 60, 120)}
    elif family == "mitdb":
        records = rng.choice(list(RECORDS), either(10, 15, 20), replace=False).tolist()
        spec |= {"dataset": {"name": "mitdb", "records": records}, "train": {"epochs": 1, "batch_size": 256}}
    elif family == "simulated diagnoses":
        spec |= {"dataset": {"name": "simulated", "task": "diagnosis", "patients": 150}, "segmenter": "qrs"}
    elif family == "brugada":
        spec = {"extends": "brugada"}
    else:
        spec, partitioner = HOSPITALS, either({"name": "by_site"}, {"name": "by_site"}, partitioner)
    overrides = {
        "seed": seed,
        "rounds": 6,
        "partitioner": partitioner,
        "model": "spectral_mlp" if private else model,
        "split": {"by": by, "folds": "none", "validation": either(0.1, 0.15, 0.3)},
    }
    privacy = "no DP"
    if private:
        epsilon, unit = either(1.0, 8.0), "beat" if by == "beat" else either("patient", "beat")
        unit = unit if annotated else "patient"
        overrides["privacy"] = {"name": "opacus", "epsilon": epsilon, "unit": unit, "repeatable_noise": True}
        overrides |= {"train.learning_rate": 0.01, "train.batch_size": 256 if unit == "beat" else 16}
        privacy = f"epsilon {epsilon:g} per {unit}"
    dealt = " ".join(str(value) for value in partitioner.values())
    return f"{family}, {dealt}, by {by}, {overrides['model']}, {privacy}", spec, overrides


def varied_record_run(seed: int) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The same for the tasks on whole records. Two runs in eight are on real ones."""
    rng = np.random.default_rng(seed)
    either = partial(_either, rng)
    family, real = RECORD_FAMILIES[seed % 2], seed % 8 < 2
    dealt = {"name": either("iid", "label_skew", "dirichlet", "dirichlet"), "sites": either(2, 3, 5, 8)}
    partitioner = either({"name": "by_site"}, {"name": "by_site"} if real else dealt, dealt)
    spec: dict[str, Any] = {"extends": "challenge" if family == "multilabel" else "challenge-age"}
    if not real:
        spec["dataset"] = {"name": "simulated", "patients": either(300, 600)}
    overrides = {
        "seed": seed,
        "rounds": 6,
        "partitioner": partitioner,
        "split.validation": either(0.1, 0.15, 0.3),
    }
    privacy = "no DP"
    if not real and rng.random() < 0.25:
        overrides["privacy"] = {"name": "opacus", "epsilon": 8.0, "unit": "patient", "repeatable_noise": True}
        privacy = "epsilon 8 per patient"
    sites = " ".join(str(value) for value in partitioner.values())
    return f"{family}, {'challenge2021' if real else 'simulated'}, {sites}, {privacy}", spec, overrides


def _either(rng: np.random.Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]
