"""The server's account of a finished run, from which `metrics.json` is made."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Spend, Statistics
from ecgfed_core.federation.checkpoint import Checkpoint, Final
from ecgfed_core.storage import FORMAT, write_json


def write_summary(path: Path, config: RunConfig, state: Checkpoint, final: Mapping[str, Final]) -> None:
    task, shape = config.task, state.shape
    everyone = task.add([own.test for own in final.values()], shape)

    def scores(statistics: Statistics) -> dict[str, Any]:
        return {"unit": shape.unit, **task.scores(statistics, shape)}

    sites = {}
    for name, member in state.members.items():
        intro = member.introduction
        sites[name] = {
            f"train_{shape.example}s": None,
            f"train_{intro.unit}s": intro.size,
            "class_counts": dict(
                zip(task.count_names(shape), np.maximum(intro.class_counts, 0).tolist(), strict=True)
            ),
            "device": intro.device,
            "precision": intro.precision,
            "suspended_rounds": member.suspended_rounds,
            "test": scores(final[name].test) if name in final else None,
        }
    totals, notes, curves = state.totals, config.notes() + state.notes, task.curves(everyone)
    if totals["skipped"]:
        notes.append(
            f"{totals['skipped']} of {state.round} rounds left the model as it was; history.csv says why."
        )
    metrics = {
        "format": FORMAT,
        "task": {
            "name": task.name,
            "score_titles": task.score_titles,
            "lower_is_better": task.lower_is_better,
        },
        "classes": shape.classes,
        "simulated_data": config.dataset.is_simulated()
        or any(member.introduction.simulated for member in state.members.values()),
        "split": config.split.named or config.split.by,
        "test": scores(everyone),
        "test_curves": None if curves is None else curves.tolist(),
        "validation": scores(task.add([own.validation for own in final.values()], shape)),
        "tuned": state.tuned,
        "sites": sites,
        "privacy": _privacy({name: member.spent for name, member in state.members.items() if member.spent}),
        "traffic": {
            "weights": state.weights,
            "upload_bytes_per_weight": totals["update_bytes"] / (totals["updates"] or 1) / state.weights
            or None,
            "upload_bytes": totals["bytes_up"],
            "download_bytes": totals["bytes_down"],
        },
        "notes": notes,
        "seconds": state.seconds,
        "seconds_in_rounds": totals["milliseconds"] / 1000 or None,
    }
    if config.split.fold is not None:
        metrics["fold"] = {"number": config.split.fold, "of": config.split.folds}
    found = task.findings(metrics, shape)
    write_json(path, metrics | found | {"notes": notes + found.get("notes", [])})


def _privacy(spent: Mapping[str, Spend]) -> dict[str, Any] | None:
    """Sites hold different data, so the run's loss is the worst site's, not the sum."""
    if not spent:
        return None
    worst = max(spent.values(), key=lambda spend: spend.epsilon)
    summary = worst.model_dump(include={"epsilon", "delta", "unit", "accountant", "guaranteed"})
    return summary | {"sites": {name: spend.model_dump() for name, spend in spent.items()}}
