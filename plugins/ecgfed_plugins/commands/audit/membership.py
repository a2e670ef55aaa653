"""Membership inference: can a model's loss tell the data it trained on from other data?"""

from collections.abc import Iterable
from math import exp
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from ecgfed_core import (
    FORMAT,
    Cohort,
    EcgfedError,
    Examples,
    Observer,
    RunFolder,
    TrainedModel,
    epsilon_caveat,
    load_model,
    outputs_of,
    reopen_data,
    stream,
    write_json,
)
from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.shared.scores.intervals import RESAMPLES, interval

FALSE_POSITIVE_RATE = 0.01
PERMUTATIONS = 999
MOST_PER_CLASS, FEWEST_PER_CLASS = 5000, 10
EXAMPLES_AT_ONCE = 8192
Flags = NDArray[np.bool_]


def audit(
    run: str | Path, *, plugins: Iterable[object] = (), observer: Observer | None = None
) -> dict[str, Any]:
    """Attack a run's final model with its training and test data, and write `audit.json` in its folder."""
    folder, model = RunFolder(Path(run)), load_model(run, plugins=plugins)
    config, metrics = model.config, folder.read_metrics()
    cohort, held = reopen_data(folder, config, observer or Observer())
    task, shape, rng = config.task, model.shape, stream(config.seed, "audit")
    # A record's windows share its target, and a long record must count no more than a short one.
    by_record = shape.unit == "record" and shape.example != "beat" and config.split.by == "patient"
    sides, unit = [held.train, held.test], "record" if by_record else shape.example
    if by_record:
        sides = [side[np.unique(cohort.records[side], return_index=True)[1]] for side in sides]
    strata, names = task.strata(cohort.targets, shape), dict(enumerate(task.count_names(shape)))
    if task.targets == "labels":  # Else these would go by whichever label is least often absent.
        strata = np.where((cohort.targets == 1).any(1), strata, len(names))
        names[len(names)] = "No label"
    rows, member = match_by_class(strata, sides[0], sides[1], rng)
    if not len(rows):
        group = "class" if task.targets == "class" else "group of like targets"
        raise EcgfedError(
            f"{run} has no {group} with {FEWEST_PER_CLASS} training and test {unit}s. Use more data."
        )
    outputs = _record_outputs(model, cohort, rows) if by_record else _outputs(model, cohort, rows)
    losses = task.losses(outputs, cohort.targets[rows])
    strata, scores, per_class = strata[rows], np.zeros(len(rows)), {}
    # A patient's examples are alike, so where patients are the members, they are what is resampled.
    units = cohort.patients[rows] if config.split.by == "patient" else rows
    for stratum in np.unique(strata).tolist():
        own = strata == stratum
        # Ranks within the stratum, so that a class the model is sure of does not pass for membership.
        scores[own] = rankdata(-losses[own]) / (own.sum() + 1)
        per_class[names.get(stratum, str(stratum))] = attack(scores[own], member[own], units[own], rng)
    privacy = metrics["privacy"]
    ceiling = None
    if privacy and privacy["guaranteed"] and privacy["unit"] == config.split.by:
        ceiling = min(1.0, exp(min(privacy["epsilon"], 50)) * FALSE_POSITIVE_RATE + privacy["delta"])
    report = {
        "format": FORMAT,
        "simulated_data": metrics["simulated_data"],
        "unit": unit,
        "membership_of": config.split.by,
        "false_positive_rate": FALSE_POSITIVE_RATE,
        **attack(scores, member, units, rng),
        "p_value": permutation_test(scores, member, units, rng),
        "per_class": per_class,
        "privacy": privacy and {key: value for key, value in privacy.items() if key != "sites"},
        "epsilon_caveat": epsilon_caveat(metrics),
        "true_positive_rate_ceiling": ceiling,
    }
    write_json(folder.path / "audit.json", report)
    return report


def _outputs(model: TrainedModel, cohort: Cohort, rows: Integers) -> Floats:
    parts = np.array_split(rows, -(-len(rows) // EXAMPLES_AT_ONCE))
    inputs = model.config.model.inputs()
    return np.concatenate(
        [outputs_of(model.network, Examples(cohort, part, inputs)).numpy() for part in parts]
    )


def _record_outputs(model: TrainedModel, cohort: Cohort, rows: Integers) -> Floats:
    """For each row, the pooled output of the record that it belongs to."""
    records, record_of_row = np.unique(cohort.records[rows], return_inverse=True)
    windows = np.flatnonzero(np.isin(cohort.records, records))
    numbers = np.searchsorted(records, cohort.records[windows])
    return model.config.task.pool(_outputs(model, cohort, windows), numbers)[record_of_row]


def match_by_class(
    labels: Integers, members: Integers, others: Integers, rng: np.random.Generator
) -> tuple[Integers, Flags]:
    """Rows with as many members as others in every class or stratum, and which are the members."""
    chosen: list[Integers] = [members[:0]]
    for label in np.unique(labels):
        sides = [side[labels[side] == label] for side in (members, others)]
        if (count := min(*map(len, sides), MOST_PER_CLASS)) >= FEWEST_PER_CLASS:
            chosen += [rng.permutation(side)[:count] for side in sides]
    rows = np.concatenate(chosen)
    return rows, np.isin(rows, members)


def permutation_test(scores: NDArray[Any], member: Flags, units: Integers, rng: np.random.Generator) -> float:
    """How often units picked at random score as high as the members. It holds however few they are."""
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    means, count = np.bincount(unit, scores) / np.bincount(unit), member[first].sum()
    chance = [rng.permutation(means)[:count].sum() for _ in range(PERMUTATIONS)]
    return float((1 + np.sum(chance >= means[member[first]].sum() - 1e-9)) / (1 + PERMUTATIONS))


def attack(scores: NDArray[Any], member: Flags, units: Integers, rng: np.random.Generator) -> dict[str, Any]:
    """How well high scores pick out members, with 95% intervals from resampling each side's units."""
    level = np.unique(-scores, return_inverse=True)[1]
    sides = [(level[side], np.unique(units[side], return_inverse=True)[1]) for side in (member, ~member)]

    def figures(resampled: bool) -> tuple[float, float]:
        rates = []
        for levels, unit in sides:
            count = unit.max() + 1
            weights = (
                np.bincount(rng.integers(count, size=count), minlength=count)[unit] if resampled else None
            )
            passed = np.r_[0, np.bincount(levels, weights, level.max() + 1).cumsum()]
            rates.append(passed / passed[-1])
        true, false = rates
        return float(np.trapezoid(true, false)), float(true[false <= FALSE_POSITIVE_RATE].max())

    auroc, rate = figures(resampled=False)
    areas, rates = zip(*(figures(resampled=True) for _ in range(RESAMPLES)), strict=True)
    counts, rows = [int(unit.max()) + 1 for _, unit in sides], [len(unit) for _, unit in sides]
    return {
        "members": int(member.sum()),
        "auroc": auroc,
        "auroc_interval": interval(auroc, areas, counts, rows, is_area=True),
        "true_positive_rate": rate,
        "true_positive_rate_interval": interval(rate, rates, counts, rows),
    }
