"""The numbers of history.csv as TensorBoard events, with a folder for each site."""

import csv
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ecgfed_core.contracts import Job

FOLDER, EVENTS = "tensorboard", "events.out.tfevents.ecgfed"
NOT_FIGURES = ("round", "site", "status", "reason", "epsilon_unit")

Rows = Sequence[Mapping[str, Any]]

# The last round that this process wrote, for each run folder.
_written: dict[Path, int] = {}


def write_round(job: Job, number: int, rows: Rows) -> None:
    """A resumed run first writes its earlier rounds anew, since a crash may have cut one short or lost it."""
    folder, by_site = job.folder.path.resolve(), defaultdict(list)
    if anew := _written.pop(folder, None) != number - 1:
        with job.folder.history.open(encoding="utf-8", newline="") as file:
            rows = [*(row for row in csv.DictReader(file) if int(row["round"]) < number), *rows]
    for row in rows:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in _figures(row)]
        by_site[row["site"]].append(
            Event(wall_time=time.time(), step=int(row["round"]), summary=Summary(value=values))
        )
    for site, events in by_site.items():
        (folder / FOLDER / site).mkdir(parents=True, exist_ok=True)
        with (folder / FOLDER / site / EVENTS).open("wb" if anew else "ab") as file:
            opening = [] if file.tell() else [Event(wall_time=time.time(), file_version="brain.Event:2")]
            for event in [*opening, *events]:
                RecordWriter(file).write(event.SerializeToString())
    _written[folder] = number


def _figures(row: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for key, value in row.items():
        if key not in NOT_FIGURES and value not in (None, ""):
            tag = f"epsilon per {row['epsilon_unit']}" if key == "epsilon" else key
            yield tag.replace("validation_", "validation/").replace("bytes_", "bytes/"), float(value)
