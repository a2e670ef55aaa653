"""Each round's figures as TensorBoard events, with a folder for each site."""

from collections.abc import Mapping, Sequence
from typing import Any

from ecgfed_core import check_extra
from ecgfed_core.contracts import Job

FOLDER = "tensorboard"


def write_round(job: Job, number: int, rows: Sequence[Mapping[str, Any]]) -> None:
    check_extra("`tensorboard = true`", {"tensorboard": "tensorboard"})
    from torch.utils.tensorboard import SummaryWriter

    for row in rows:
        with SummaryWriter(job.folder.path / FOLDER / row["site"], filename_suffix=f".{number}") as writer:
            for key, value in row.items():
                if key != "round" and isinstance(value, int | float):
                    tag = f"epsilon per {row['epsilon_unit']}" if key == "epsilon" else key
                    writer.add_scalar(tag.replace("validation_", "validation/"), value, number)
