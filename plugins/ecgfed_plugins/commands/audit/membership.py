"""Membership inference: can a model's confidence tell the beats it trained on from those it did not?"""

from collections.abc import Iterable
from math import exp
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from ecgfed_core import (
    FORMAT,
    EcgfedError,
    Examples,
    Observer,
    RunFolder,
    epsilon_caveat,
    load_model,
    outputs_of,
    reopen_data,
    stream,
    write_json,
)
from ecgfed_core.contracts import Integers
from ecgfed_plugins.shared.scores.intervals import RESAMPLES, interval
from ecgfed_plugins.shared.scores.tally import log_odds

FALSE_POSITIVE_RATE = 0.01
PERMUTATIONS = 999
MOST_PER_CLASS, FEWEST_PER_CLASS = 5000, 10
Flags = NDArray[np.bool_]


def audit(
    run: str | Path, *, plugins: Iterable[object] = (), observer: Observer | None = None
) -> dict[str, Any]:
    """Attack a run's final model with its training and test beats, and write `audit.json` in its folder."""
    folder, model = RunFolder(Path(run)), load_model(run, plugins=plugins)
    config, metrics = model.config, folder.read_metrics()
    cohort, held = reopen_data(folder, config, observer or Observer())
    rng = stream(config.seed, "audit")
    rows, member = match_by_class(cohort.labels, held.train, held.test, rng)
    if not len(rows):
        raise EcgfedError(
            f"{run} has no class with {FEWEST_PER_CLASS} training and test beats. Use more data."
        )
    logits = outputs_of(model.network, Examples(cohort, rows, config.model.inputs())).double().numpy()
    labels, scores, per_class = cohort.labels[rows], np.zeros(len(rows)), {}
    # A patient's beats are alike, so where patients are the members, they are what is resampled.
    units = cohort.patients[rows] if config.split.by == "patient" else rows
    for label in np.unique(labels):
        own = labels == label
        # Ranks within the class, so that a class the model is sure of does not pass for membership.
        scores[own] = rankdata(log_odds(logits[own], label)) / (own.sum() + 1)
        per_class[model.shape.classes[label]] = attack(scores[own], member[own], units[own], rng)
    privacy = metrics["privacy"]
    ceiling = None
    if privacy and privacy["guaranteed"] and privacy["unit"] == config.split.by:
        ceiling = min(1.0, exp(min(privacy["epsilon"], 50)) * FALSE_POSITIVE_RATE + privacy["delta"])
    report = {
        "format": FORMAT,
        "simulated_data": metrics["simulated_data"],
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


def match_by_class(
    labels: Integers, members: Integers, others: Integers, rng: np.random.Generator
) -> tuple[Integers, Flags]:
    """Rows with as many members as others in every class, and which are the members."""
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
