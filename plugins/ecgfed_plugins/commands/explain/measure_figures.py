"""Which measures matter for each call, and whether the calls depend on the few that are named."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ecgfed_core import stream
from ecgfed_core.contracts import Floats, Integers
from ecgfed_plugins.commands.explain.contributions import Contributions, outputs_from
from ecgfed_plugins.commands.explain.faithfulness import CONTROLS, margin_for, passes
from ecgfed_plugins.commands.explain.masks import Mask
from ecgfed_plugins.commands.explain.questions import Numbers
from ecgfed_plugins.commands.explain.reasons import FEW, breakdown, strongest

MOST_IMPORTANT = 6


def measure_figures(contributions: Contributions, measured: int) -> dict[str, Any]:
    """Means are over the first `measured` cases. The others were chosen to be shown, and would bias them."""
    question, cases = contributions.question, contributions.cases
    evidence = _evidence(contributions)
    named = np.zeros(evidence.shape, bool)
    for row, own in zip(named, evidence, strict=True):
        row[strongest(own)] = True
    before, drops = _resets(contributions, named)
    numbers, margin = isinstance(question, Numbers), margin_for(question, drops["whole"][:measured])

    def means(rows: Integers) -> dict[str, Any]:
        drop = {name: float(each[rows].mean()) for name, each in drops.items()}
        in_all = evidence[rows].clip(0).sum()
        return {
            "cases": len(rows),
            "probability": None if numbers else float(before[rows].mean()),
            "named_share": float((evidence * named)[rows].sum() / in_all) if in_all else None,
            "top_beats_random": float((drops["top"] > drops["random"])[rows].mean()),
            "passes": passes(drop, margin, "unusual"),
            "drop": drop,
        }

    called = np.array([case.called for case in cases[:measured]])
    groups = {question.calls[call]: np.flatnonzero(called == call) for call in np.unique(called)}
    return {
        "named_measures": FEW,
        "margin": margin,
        "largest_gap": float(np.abs(contributions.gaps).max()),
        "all": means(np.arange(measured)),
        "called": {
            name: means(rows) | {"important": _important(contributions, rows)}
            for name, rows in groups.items()
        },
        "measures": [measure._asdict() for measure in contributions.measures],
        "cases": [_case(contributions, row) for row in range(len(cases))],
    }


def _evidence(contributions: Contributions) -> Floats:
    """The contributions, with the sign that is for each call."""
    question, amounts = contributions.question, contributions.amounts
    if isinstance(question, Numbers):  # A number is "called" to the side of the baseline on which it lies.
        return np.asarray(amounts * np.sign(amounts.sum(1, keepdims=True)), np.float32)
    # The score is that of a label, and the call may be its absence.
    present = np.array([[case.called < len(question.outputs)] for case in contributions.cases])
    return np.where(present, amounts, -amounts)


def _resets(contributions: Contributions, top: Mask) -> tuple[Floats, dict[str, Floats]]:
    """The strength of each call, and how far that falls with some measures set to usual."""
    question, features = contributions.question, contributions.features
    called, owners = (
        torch.tensor([case.called for case in contributions.cases]),
        contributions.measure_of_feature,
    )
    signs = np.sign(contributions.amounts.sum(1)) if isinstance(question, Numbers) else 1
    rng = stream(question.model.config.seed, "controls")

    def strength(reset: Mask) -> Floats:
        outputs = outputs_from(question, features.masked_fill(torch.from_numpy(reset)[:, owners], 0))
        return np.asarray(
            signs * question.strength(outputs).gather(1, called[:, None])[:, 0].numpy(), np.float32
        )

    def as_many(ranking: Any) -> Mask:
        return np.asarray(np.argsort(-ranking, 1, kind="stable").argsort(1) < top.sum(1, keepdims=True))

    before, unusual = strength(np.zeros_like(top)), torch.zeros(top.shape).index_add(1, owners, features**2)
    return before, {
        "top": before - strength(top),
        "random": before - np.mean([strength(as_many(rng.random(top.shape))) for _ in range(CONTROLS)], 0),
        "unusual": before - strength(as_many(unusual.numpy())),
        "whole": before - strength(np.ones_like(top)),
    }


def _important(contributions: Contributions, rows: Integers) -> list[dict[str, Any]]:
    amounts, readings = contributions.amounts[rows], contributions.readings[rows]
    sizes = np.abs(amounts).mean(0)
    return [
        {
            "measure": int(place),
            "title": contributions.measures[place].title,
            "median_reading": _median(readings[:, place]),
            "mean_contribution": float(amounts[:, place].mean()),
            "share": float(sizes[place] / sizes.sum()),
        }
        for place in np.argsort(-sizes, kind="stable")[:MOST_IMPORTANT]
        if sizes[place]
    ]


def _median(readings: Floats) -> float | None:
    return float(np.median(known)) if len(known := readings[np.isfinite(readings)]) else None


def _case(contributions: Contributions, row: int) -> dict[str, Any]:
    case, parts = contributions.cases[row], breakdown(contributions, row)
    return {
        "record": case.answer.record,
        "seconds": float(case.answer.seconds[case.example]),
        "call": contributions.question.calls[case.called],
        "score_title": parts.score_title,
        "score": parts.score,
        "baseline": parts.baseline,
        "reasons": list(map(str, parts.reasons)),
        "readings": _listed(contributions.readings[row].tolist()),
        "contributions": _listed(contributions.amounts[row].tolist()),
    }


def _listed(values: Sequence[float]) -> list[float | None]:
    return [float(f"{value:z.6g}") if np.isfinite(value) else None for value in values]
