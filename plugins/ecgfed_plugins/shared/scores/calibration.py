"""Platt scaling and temperature scaling with a knee, fitted to counts of validation scores."""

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
SLOPES, FARTHEST = (1e-3, 1e2), 1e4
# Without a knee, a few mistakes at log-odds of 50 would flatten the line, and make every answer timid.
KNEES = (2.0, 4.0, 8.0, 64.0)
# Differences of logits are rounded to about a part in so many, which keeps their counts short.
FINENESS = 32


def fit_labels(labels: Sequence[ScoreCounts]) -> list[float]:
    """Each label's slope, then each one's shift and knee. One with few cases stays near the fit of all."""
    if not (telling := [own for own in labels if _has_both(own)]):
        return []

    def fit_at(knee: float) -> tuple[float, list[float]]:
        common = _fit(telling, knee, np.zeros(2), SPREAD)[1]
        losses, lines = zip(*(_fit([own], knee, common, SPREAD_OF_LABELS) for own in labels), strict=True)
        log_slopes, shifts = np.array(lines).T
        return sum(losses), [*np.exp(log_slopes).tolist(), *shifts.tolist(), *[knee] * len(labels)]

    return min(map(fit_at, KNEES))[1]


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
    """As `fit_labels`, for logits with `lifts` added. One slope and no shift keep the likeliest class."""
    lifted = [
        ScoreCounts.tabulate(np.add(own.scores, second - first), own.controls, own.cases)
        for own, (first, second) in zip(pairs, combinations(lifts, 2), strict=True)
        if _has_both(own)
    ]
    if not lifted:
        return []
    fits = {knee: _fit(lifted, knee, np.zeros(2), SPREAD, shifts=False) for knee in KNEES}
    knee = min(fits, key=lambda knee: fits[knee][0])
    return [value for value in (float(np.exp(fits[knee][1][0])), 0.0, knee) for _ in lifts]


def parts_of(
    tuned: Sequence[float] | None, outputs: int, from_top: bool = False
) -> tuple[Floats, Calibration | None]:
    """What `Task.tune` gave: a number for each output, and then any calibration."""
    levels, *curve = np.array(tuned or [0.0] * outputs, np.float32).reshape(-1, outputs)
    if not curve:
        return levels, None
    # Whatever a server sends, the curve rises and stays finite.
    slopes, shifts, knees = curve
    return levels, Calibration(
        slopes.clip(*SLOPES), shifts.clip(-FARTHEST, FARTHEST), knees.clip(min(KNEES), max(KNEES)), from_top
    )


def calibration_findings(metrics: Mapping[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    """The curves of a run that asked for calibration, or why it has none."""
    if calibration := parts_of(metrics["tuned"], len(classes))[1]:
        curves = zip(classes, np.transpose(calibration[:3]).tolist(), strict=True)
        return {
            "calibration": {
                name: dict(zip(("slope", "shift", "knee"), own, strict=True)) for name, own in curves
            }
        }
    why = "that takes validation patients of more than one class"
    if metrics.get("privacy"):
        why += ", and their exact figures, which no site of a deployed private run sends"
    return {"calibration": None, "notes": [f"The probabilities are not calibrated: {why}."]}


def _has_both(counts: ScoreCounts) -> bool:
    return any(counts.cases) and any(counts.controls)


def _fit(
    columns: Sequence[ScoreCounts], knee: float, centre: Doubles, spread: Sequence[float], shifts: bool = True
) -> tuple[float, Doubles]:
    """The loss of the likeliest log slope and shift under a normal prior, and those two."""
    from scipy.optimize import minimize
    from scipy.special import expit

    scores = knee * np.arcsinh(np.concatenate([own.scores for own in columns]) / knee)
    rows = np.concatenate([np.add(own.controls, own.cases, dtype=float) for own in columns])
    cases = np.concatenate([_softened_cases(own) for own in columns])

    def loss(line: Doubles) -> tuple[float, Doubles]:
        scaled, away = np.exp(line[0]) * scores, (line - centre) / spread
        odds = scaled + line[1]
        excess = rows * expit(odds) - cases
        gradient = np.array([excess @ scaled, excess.sum()]) + away / spread
        return float(rows @ np.logaddexp(0, odds) - cases @ odds + away @ away / 2), gradient

    bounds = [tuple(np.log(SLOPES)), (-FARTHEST, FARTHEST) if shifts else (0, 0)]
    best = minimize(loss, centre, jac=True, bounds=bounds, method="L-BFGS-B")
    return float(best.fun), np.asarray(best.x)


def _softened_cases(counts: ScoreCounts) -> Doubles:
    """After Platt: as if part of a row on each side were wrong, so that no separation proves certainty."""
    controls, cases = np.array(counts.controls, float), np.array(counts.cases, float)
    return np.asarray(cases * (1 - DOUBT / (cases.sum() + 1)) + controls * DOUBT / (controls.sum() + 1))
