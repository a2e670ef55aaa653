"""`ecgfed predict` on a day of two-lead ECG: the MIT-BIH records with leads II and V1, end to end.

python -m benchmarks.holter RUN
"""

import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.commands import measure
from ecgfed_plugins.shared.files import data_home

HALF_HOURS, SAMPLES = 48, 650_000

if __name__ == "__main__":
    headers = sorted((data_home() / "mitdb").glob("*.hea"))
    usual = [path for path in headers if path.read_text().splitlines()[2].endswith("V1")]
    with tempfile.TemporaryDirectory() as scratch:
        day = Path(scratch) / "day"
        parts = (header.with_suffix(".dat").read_bytes() for header in islice(cycle(usual), HALF_HOURS))
        day.with_suffix(".dat").write_bytes(b"".join(parts))
        leads = "".join(f"day.dat 212 200 11 1024 0 0 0 {lead}\n" for lead in ("MLII", "V1"))
        day.with_suffix(".hea").write_text(f"day 2 360 {HALF_HOURS * SAMPLES}\n{leads}")
        outcome = measure(["predict", sys.argv[1], f"{day}.hea", "--out", f"{day}.csv"])
        print(f"{outcome}, {len(day.with_suffix('.csv').read_text().splitlines()) - 1:,} rows")
