"""The server's account of a finished run, from which `metrics.json` is made."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Spend
from ecgfed_core.federation.records import Checkpoint, Final
from ecgfed_core.metrics import Tally
from ecgfed_core.metrics.operating_point import achieved
from ecgfed_core.storage import FORMAT, write_json


def write_summary(path: Path, config: RunConfig, state: Checkpoint, final: Mapping[str, Final]) -> None:
    test = {site: counts.test for site, counts in final.items()}
    shape = next(iter(state.members.values())).introduction.shape
    classes, everyone = shape.classes, Tally.total(list(test.values()))

    def scores(*tallies: Tally) -> dict[str, Any]:
        return {"unit": shape.unit, **Tally.total(tallies).scores(classes)}

    sites = {}
    for name, member in state.members.items():
        intro = member.introduction
        sites[name] = {
            "train_beats": None,
            f"train_{intro.unit}s": intro.size,
            "class_counts": dict(zip(classes, intro.class_counts, strict=True)),
            "device": intro.device,
            "precision": intro.precision,
            "suspended_rounds": member.suspended_rounds,
            "test": scores(test[name]) if name in test else None,
        }
    totals, notes = state.totals, config.notes() + state.doubts
    # A deployed site's account of itself counts no rounds and holds no lifts.
    if config.operating_point and (state.round or not config.rounds) and not state.lifts:
        notes.append(
            "operating_point was not applied: it takes two rounds, and validation cases and controls."
        )
    if totals["skipped"]:
        notes.append(
            f"{totals['skipped']} of {state.round} rounds left the model as it was; history.csv says why."
        )
    metrics = {
        "format": FORMAT,
        "classes": classes,
        "simulated_data": config.dataset.is_simulated()
        or any(member.introduction.simulated for member in state.members.values()),
        "split": config.split.named or config.split.by,
        "test": scores(everyone),
        "test_histograms": [column.ranked().model_dump() for column in everyone.histograms or ()],
        "validation": scores(*(counts.validation for counts in final.values())),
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
    if point := config.operating_point:
        metrics["operating_point"] = achieved(metrics, point.label, point.specificity)
    write_json(path, metrics)


def _privacy(spent: Mapping[str, Spend]) -> dict[str, Any] | None:
    """Sites hold different data, so the run's loss is the worst site's, not the sum."""
    if not spent:
        return None
    worst = max(spent.values(), key=lambda spend: spend.epsilon)
    summary = worst.model_dump(include={"epsilon", "delta", "unit", "accountant", "guaranteed"})
    return summary | {"sites": {name: spend.model_dump() for name, spend in spent.items()}}
