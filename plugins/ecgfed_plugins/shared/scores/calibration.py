"""Platt scaling and temperature scaling, fitted to counts of validation scores."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ecgfed_core.contracts import Calibration, Floats, Integers
from ecgfed_plugins.shared.scores.score_counts import Doubles, ScoreCounts

# How far the log of a slope, and a shift, are expected to lie from no change, and a label's from all labels'.
SPREAD, SPREAD_OF_LABELS = (1.0, 2.0), (0.3, 1.0)
# In rows. Platt's whole row leaves a model timid where a handful of cases are all found.
DOUBT = 0.25
SLOPES, FARTHEST = (1e-6, 1e2), 1e4
# Differences of logits are rounded to about a part in so many, which keeps their counts short.
FINENESS = 32


def fit_lines(labels: Sequence[ScoreCounts]) -> list[float]:
    """Each label's slope, then each one's shift. A label with few cases stays near the line of all labels."""
    if not (telling := [own for own in labels if _has_both(own)]):
        return []
    common = _fit(telling, np.zeros(2), SPREAD)
    lines = np.array([_fit([own], common, SPREAD_OF_LABELS) for own in labels])
    return [*np.exp(lines[:, 0]).tolist(), *lines[:, 1].tolist()]


def count_pairs(logits: Floats, labels: Integers) -> list[ScoreCounts]:
    """For each two classes, among the rows of either: by how much the second leads the first.

    Those are the odds between the two under a softmax, so these counts suffice to fit its temperature.
    """
    exact, pairs = logits.astype(np.float64).clip(-FARTHEST, FARTHEST), []
    for first, second in combinations(range(logits.shape[1]), 2):
        rows = (labels == first) | (labels == second)
        steps = np.rint(np.arcsinh(exact[rows, second] - exact[rows, first]) * FINENESS)
        pairs.append(
            ScoreCounts.tabulate(np.sinh(steps / FINENESS), labels[rows] == first, labels[rows] == second)
        )
    return pairs


def fit_temperature(pairs: Sequence[ScoreCounts], lifts: Sequence[float]) -> list[float]:
    """As `fit_lines`, for logits with `lifts` added. One slope and no shift keep the likeliest class."""
    lifted = [
        ScoreCounts.tabulate(np.add(own.scores, second - first), own.controls, own.cases)
        for own, (first, second) in zip(pairs, combinations(lifts, 2), strict=True)
        if _has_both(own)
    ]
    if not lifted:
        return []
    slope = float(np.exp(_fit(lifted, np.zeros(2), SPREAD, shifts=False)[0]))
    return [slope] * len(lifts) + [0.0] * len(lifts)


def parts_of(tuned: Sequence[float] | None, outputs: int) -> tuple[Floats, Calibration | None]:
    """What `Task.tune` gave: a number for each output, and then any slopes and shifts."""
    levels, *line = np.array(tuned or [0.0] * outputs, np.float32).reshape(-1, outputs)
    return levels, Calibration(line[0].clip(*SLOPES), line[1].clip(-FARTHEST, FARTHEST)) if line else None


def calibration_findings(metrics: Mapping[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    """The lines of a run that asked for calibration, or why it has none."""
    if calibration := parts_of(metrics["tuned"], len(classes))[1]:
        lines = zip(classes, calibration.scale.tolist(), calibration.shift.tolist(), strict=True)
        return {"calibration": {name: {"slope": slope, "shift": shift} for name, slope, shift in lines}}
    why = "that takes validation patients of more than one class"
    if metrics.get("privacy"):
        why += ", and their exact figures, which no site of a deployed private run sends"
    return {"calibration": None, "notes": [f"The probabilities are not calibrated: {why}."]}


def _has_both(counts: ScoreCounts) -> bool:
    return any(counts.cases) and any(counts.controls)


def _fit(
    columns: Sequence[ScoreCounts], centre: Doubles, spread: Sequence[float], shifts: bool = True
) -> Doubles:
    """The likeliest log slope and shift, under a normal prior."""
    from scipy.optimize import minimize
    from scipy.special import expit

    scores = np.concatenate([own.scores for own in columns]).clip(-FARTHEST, FARTHEST)
    rows = np.concatenate([np.add(own.controls, own.cases, dtype=float) for own in columns])
    cases = np.concatenate([_softened_cases(own) for own in columns])

    def loss(line: Doubles) -> tuple[float, Doubles]:
        scaled, away = np.exp(line[0]) * scores, (line - centre) / spread
        odds = scaled + line[1]
        excess = rows * expit(odds) - cases
        gradient = np.array([excess @ scaled, excess.sum()]) + away / spread
        return float(rows @ np.logaddexp(0, odds) - cases @ odds + away @ away / 2), gradient

    bounds = [tuple(np.log(SLOPES)), (-FARTHEST, FARTHEST) if shifts else (0, 0)]
    return np.asarray(minimize(loss, centre, jac=True, bounds=bounds, method="L-BFGS-B").x)


def _softened_cases(counts: ScoreCounts) -> Doubles:
    """After Platt: as if part of a row on each side were wrong, so that no separation proves certainty."""
    controls, cases = np.array(counts.controls, float), np.array(counts.cases, float)
    return np.asarray(cases * (1 - DOUBT / (cases.sum() + 1)) + controls * DOUBT / (controls.sum() + 1))
