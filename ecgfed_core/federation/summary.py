"""The server's account of a finished run, from which `metrics.json` is made."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import HeldOut, Spend, Statistics, Task
from ecgfed_core.data.comparison import joining_entry
from ecgfed_core.data.scorer import Scorer
from ecgfed_core.federation.adaptation import PRIVATE, REASONS
from ecgfed_core.federation.checkpoint import Checkpoint, Final
from ecgfed_core.storage import FORMAT, write_json

EXACT = "The validation and test figures here are exact, so epsilon does not cover them."


def write_summary(path: Path, config: RunConfig, state: Checkpoint, final: Mapping[str, Final]) -> None:
    task, shape = config.task, state.shape
    everyone, promise = [own.test for own in final.values()], config.privacy.promise()

    def scores(statistics: Sequence[Statistics], part: HeldOut = "test") -> dict[str, Any]:
        table = Scorer(task, shape, part).scores(statistics)
        # Under noise, the rows of one protected unit count as one.
        unit = promise.unit if "noise" in table and promise and promise.unit != "beat" else shape.unit
        return {"unit": unit, **table}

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
            "test": scores([final[name].test]) if name in final else None,
            "model": "shared",
        }
        if name in final and (adaptation := final[name].adaptation):
            sites[name]["model_reason"] = REASONS[adaptation.outcome]
            if adaptation.test:
                shared = sites[name]["test"]
                sites[name] |= {"model": "adapted", "test": scores([adaptation.test]), "shared_test": shared}
        elif config.adapt and promise:
            sites[name]["model_reason"] = PRIVATE
    totals, notes, test = state.totals, config.notes() + state.notes, scores(everyone)
    curves = Scorer(task, shape, "test").curves(everyone)
    privacy = _privacy({name: member.spent for name, member in state.members.items() if member.spent})
    if privacy:
        silent = all(member.introduction.held_out == "none" for member in state.members.values())
        privacy["held_out"] = "noised" if "noise" in test else "none" if silent else "exact"
        if promise and "noise" in test:  # Held-out patients spent it all, however little the others did.
            privacy["epsilon"] = max(privacy["epsilon"], promise.epsilon)
        if not silent:
            notes.append(_describe_noise(test, task) if "noise" in test else EXACT)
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
        "test": test,
        "test_curves": None if curves is None else curves.tolist(),
        "validation": scores([own.validation for own in final.values()], "validation"),
        "tuned": state.tuned,
        "sites": sites,
        "privacy": privacy,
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
    if joining := {name: joining_entry(task, name, own.gain) for name, own in final.items() if own.gain}:
        metrics["joining"] = joining
    if config.split.leave_out:
        metrics["left_out"] = config.split.leave_out
    found = task.findings(metrics, shape)
    write_json(path, metrics | found | {"notes": notes + found.get("notes", [])})


def _describe_noise(test: Mapping[str, Any], task: Task) -> str:
    leading, title = next(iter(task.score_titles.items()))
    said = "The validation and test figures carry noise, and epsilon covers them."
    if deviation := test["noise"].get(leading):
        score = title[0].lower() + title[1:]
        said += f" The noise moves the {score} by under {1.96 * deviation:.3f}, 19 times in 20."
    if swamped := test["noise"].get("swamped"):
        said += f" It swamps {', '.join(swamped)}, which the means leave out."
    return f"{said} A score that it swamps is left empty. Each site's own run folder has its exact figures."


def _privacy(spent: Mapping[str, Spend]) -> dict[str, Any] | None:
    """Sites hold different data, so the run's loss is the worst site's, not the sum."""
    if not spent:
        return None
    worst = max(spent.values(), key=lambda spend: spend.epsilon)
    summary = worst.model_dump(include={"epsilon", "delta", "unit", "accountant", "guaranteed"})
    return summary | {"sites": {name: spend.model_dump() for name, spend in spent.items()}}
