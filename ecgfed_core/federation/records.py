"""What the server writes down: its checkpoint, `history.csv` and its summary."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import EVERYONE, Spend
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation.messages import Introduction
from ecgfed_core.federation.suspension import Standing
from ecgfed_core.metrics import Tally
from ecgfed_core.storage import FORMAT, check_format, write_csv, write_json

Status = Literal["trained", "idle", "suspended", "rejected", "withheld", "missed", "combined", "skipped"]


class Row(BaseModel):
    """A line of history.csv. Validation figures are those of the model that the round produced."""

    round: int
    site: str
    status: Status
    reason: str = ""
    train_loss: float | None = None
    probe_loss: float | None = None
    skill: float | None = None
    local_skill: float | None = None
    validation_accuracy: float | None = None
    validation_balanced_accuracy: float | None = None
    epsilon: float | None = None
    epsilon_unit: str | None = None
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float | None = None


class Member(BaseModel):
    """What the server knows of a site. `applied` is the last change that the site has confirmed."""

    introduction: Introduction
    standing: Standing = Standing()
    applied: int = -1
    spent: Spend | None = None


class Checkpoint(BaseModel):
    """The server's state after `round`. It holds no weights."""

    format: int = FORMAT
    round: int = 0
    weights: int
    members: dict[str, Member]
    doubts: list[str] = []
    history: list[Row] = []
    seconds: float = 0.0

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            checkpoint = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise EcgfedError(f"{path} is damaged or from a newer ecgfed. Upgrade, or start anew.") from None
        check_format(path, checkpoint.format)
        return checkpoint


def write_history(path: Path, rows: list[Row]) -> None:
    write_csv(path, [list(Row.model_fields), *([value for _, value in row] for row in rows)])


def write_summary(
    path: Path,
    config: RunConfig,
    state: Checkpoint,
    validation: Mapping[str, Tally],
    test: Mapping[str, Tally],
) -> None:
    shape = next(iter(state.members.values())).introduction.shape
    classes = shape.classes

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
            "suspended_rounds": [
                row.round for row in state.history if (row.site, row.status) == (name, "suspended")
            ],
            "test": scores(test[name]) if name in test else None,
        }
    uploads = [row.bytes_up for row in state.history if row.status == "trained"]
    totals = [row for row in state.history if row.site == EVERYONE]
    metrics = {
        "format": FORMAT,
        "classes": classes,
        "simulated_data": config.dataset.is_simulated(),
        "split": config.split.named or config.split.by,
        "test": scores(*test.values()),
        "test_histograms": Tally.total(list(test.values())).histograms,
        "validation": scores(*validation.values()),
        "sites": sites,
        "privacy": _privacy({name: member.spent for name, member in state.members.items() if member.spent}),
        "traffic": {
            "weights": state.weights,
            "upload_bytes_per_weight": sum(uploads) / len(uploads) / state.weights if uploads else None,
            "upload_bytes": sum(row.bytes_up for row in totals),
            "download_bytes": sum(row.bytes_down for row in totals),
        },
        "notes": config.notes() + state.doubts,
        "seconds": state.seconds,
    }
    write_json(path, metrics)


def _privacy(spent: Mapping[str, Spend]) -> dict[str, Any] | None:
    """Sites hold different data, so the run's loss is the worst site's, not the sum."""
    if not spent:
        return None
    worst = max(spent.values(), key=lambda spend: spend.epsilon)
    summary = worst.model_dump(include={"epsilon", "delta", "unit", "accountant", "guaranteed"})
    return summary | {"sites": {name: spend.model_dump() for name, spend in spent.items()}}
