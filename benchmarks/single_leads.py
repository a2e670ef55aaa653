"""`qrs` on each lead alone, against its own answer on all twelve, on the records of challenge-2021.

The records' beats are not annotated, so this measures agreement and not truth. Errors are missed plus false
beats, matched as in `benchmarks.peaks`. Records alternate, by name within each source, between a half that
`qrs` was tuned on and a half that was held out.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import wfdb

from benchmarks.peaks import Case, Score, score
from ecgfed_core.data.recording import Recording
from ecgfed_plugins.segmenter.qrs import Qrs
from ecgfed_plugins.shared.files import data_home
from ecgfed_plugins.shared.signal.prepare import resample

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
HALVES = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), "all": slice(None)}


def read(header: Path, rate: float) -> Recording:
    record = wfdb.read_record(header.with_suffix(""), layout="uniform", resolution=32)
    signal = np.ascontiguousarray(np.nan_to_num(record.signals.values.T), np.float32)
    return Recording(resample(signal, record.metadata.fs, rate), rate, LEADS)


def lead_scores(recording: Recording) -> Iterator[tuple[str, Score]]:
    beats = Qrs().find(recording) / recording.rate
    for name, lead in zip(recording.leads, recording.signal, strict=True):
        alone = Recording(lead[None], recording.rate, (name,))
        yield name, score(Qrs().find, [Case(alone, beats, np.zeros((0, 2)))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", choices=HALVES, default="held-out", help="Tune on one half only.")
    parser.add_argument("--rate", type=float, default=360, help="In Hz; a run's default is 360.")
    arguments = parser.parse_args()
    folder = data_home() / "challenge-2021" / "training"
    if not any(folder.glob("*/*/*.hea")):
        parser.error(f"{folder} holds no records. Download PhysioNet's challenge-2021 there.")

    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
    for source in sorted(path for path in folder.iterdir() if path.is_dir()):
        for header in sorted(source.glob("*/*.hea"), key=lambda path: path.name)[HALVES[arguments.records]]:
            for lead, result in lead_scores(read(header, arguments.rate)):
                for row in ("all", source.name, lead):
                    counts[row] += result.beats, result.missed, result.false

    print(f"{'':22}{'beats':>10}{'missed':>10}{'false':>10}{'errors':>10}")
    for row in [*LEADS, *(row for row in counts if row not in (*LEADS, "all")), "all"]:
        beats, missed, false = counts[row]
        print(f"{row:22}{beats:10}{missed:10}{false:10}{(missed + false) / beats:10.3%}")


if __name__ == "__main__":
    main()
