from pathlib import Path

import numpy as np
import pytest
import wfdb


@pytest.fixture(scope="session")
def save():
    """Write a recording as text if the path ends in .csv, else as WFDB with any annotations."""

    def write(path, recording):
        path, leads, signal = Path(path), list(recording.leads), recording.signal.T.astype(float)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".csv":
            header = f"Sample rate: {recording.rate:g} Hz\nUnits: mV\n{','.join(leads)}"
            return np.savetxt(path, signal, "%.3f", ",", header=header, comments="", encoding="utf-8")
        where, count = {"write_dir": str(path.parent)}, len(leads)
        wfdb.wrsamp(path.name, recording.rate, ["mV"] * count, leads, signal, fmt=["16"] * count, **where)
        if marks := recording.annotations:
            wfdb.wrann(path.name, "atr", marks.samples, ["NSVFQ"[label] for label in marks.labels], **where)
        return None

    return write
