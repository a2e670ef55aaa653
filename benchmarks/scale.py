"""Every command on a small input and on ten times MIT-BIH, in order, with one cache that starts cold.

python -m benchmarks.scale [RECORDS]...
"""

import os
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.commands import ECGFED, timed
from ecgfed_plugins.dataset.mitdb import RECORDS
from ecgfed_plugins.shared.files import data_home

COMMANDS = [
    "run quickstart --data data --set rounds=2 --set train.epochs=1 --set train.batch_size=128 --out run",
    "sweep sweep.toml --data data --out sweep",
    "compare sweep",
    "report run",
    "inspect data --out pages",
    "predict run data --out labels.csv",
    "evaluate run data",
    "explain run",
    "audit run",
    "export run --out model.onnx",
]
SWEEP = 'rounds = 1\ntrain = { batch_size = 128 }\n[sweep]\nloss = ["ce", "focal"]\n'


def write_records(folder: Path, count: int) -> None:
    """MIT-BIH's records over and over, each time with another gain, so that none is taken for a twin."""
    folder.mkdir()
    with_lead_ii = [record for record in RECORDS if record not in ("102", "104")]
    for number, record in enumerate(islice(cycle(with_lead_ii), count)):
        source, name = data_home().resolve() / "mitdb" / record, f"r{number:04d}"
        header = source.with_suffix(".hea").read_text().replace(record, name, 1)
        gain = 200 + number // len(with_lead_ii)
        (folder / f"{name}.hea").write_text(header.replace(f"{record}.dat 212 200", f"{name}.dat 212 {gain}"))
        for suffix in (".dat", ".atr"):
            (folder / name).with_suffix(suffix).write_bytes(source.with_suffix(suffix).read_bytes())


if __name__ == "__main__":
    start = Path.cwd()
    for records in map(int, sys.argv[1:] or (15, 480)):
        with tempfile.TemporaryDirectory() as scratch:
            write_records(Path(scratch, "data"), records)
            Path(scratch, "sweep.toml").write_text(SWEEP)
            os.chdir(scratch)
            for command in COMMANDS:
                # What a model is evaluated on is new data, so it is never in the cache.
                cache = f"{scratch}/outside" if command.startswith("evaluate") else scratch
                timing = timed([ECGFED, *command.split()], {"ECGFED_CACHE": cache})
                print(
                    f"{records} records, {command.split()[0]}: {timing}",
                    timing.output * bool(timing.code),
                    flush=True,
                )
            os.chdir(start)
