"""One file, in any format, as a recording in millivolts."""

import os
from pathlib import Path

import numpy as np

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import Recording
from ecgfed_plugins.dataset.formats.edf import read_edf
from ecgfed_plugins.dataset.formats.files import UNREADABLE, header_lines, main_file, parts
from ecgfed_plugins.dataset.formats.limits import MAX_FILE_BYTES, MAX_RATE, MIN_RATE, check_limit, check_size
from ecgfed_plugins.dataset.formats.naming import name_leads
from ecgfed_plugins.dataset.formats.read_options import NeedsOptionError, ReadOptions
from ecgfed_plugins.dataset.formats.stored import Stored
from ecgfed_plugins.dataset.formats.text import read_text
from ecgfed_plugins.dataset.formats.units import to_millivolts
from ecgfed_plugins.dataset.formats.wfdb_record import read_wfdb


def read_recording(
    path: Path, read_options: ReadOptions | None = None, *, limit: int | None = None
) -> Recording:
    """The ECG leads of a file at its own rate; with `limit`, about that many samples and no annotations.

    Raises `UnusableRecordError` for a file that no option can mend, and otherwise `NeedsOptionError`.
    """
    read_options = read_options or ReadOptions()
    # Overflow in a file of nonsense ends as gaps or as an implausible amplitude.
    with np.errstate(all="ignore"):
        stored = _read(path, limit)
        if not stored.signal.size:
            raise UnusableRecordError("no samples")
        rate = _rate(path, stored.rate, read_options.rate)
        check_size(len(stored.signal), stored.signal.shape[1], rate)
        signal = to_millivolts(path, stored, rate, read_options.units)
        leads = name_leads(path, stored, read_options.leads)
        return Recording(signal, rate, leads, stored.annotations, fields=stored.fields)


def _read(path: Path, limit: int | None) -> Stored:
    try:
        path = main_file(path)
        if not path.is_file():
            raise UnusableRecordError("missing file", str(path))
        if not path.stat().st_size:
            raise UnusableRecordError("empty file")
        if (suffix := path.suffix.lower()) in UNREADABLE:
            advice = (
                "its WFDB header (.hea) is missing"
                if suffix in (".dat", ".mat")
                else "export it as CSV or EDF"
            )
            raise UnusableRecordError("unsupported format", advice)
        lines = header_lines(path) if suffix == ".hea" else []
        files = list(filter(os.path.isfile, parts(path, lines)))
        for part in files:
            check_limit(part.stat().st_size, MAX_FILE_BYTES, "bytes")
        if suffix == ".hea":
            return read_wfdb(path, lines, files, limit)
        return read_edf(path, limit) if suffix == ".edf" else read_text(path, limit)
    except OSError as error:
        raise UnusableRecordError("unreadable file", error.strerror or "") from None
    except MemoryError:
        raise UnusableRecordError("too large", "it does not fit in memory. Split it") from None


def _rate(path: Path, stated: float | None, given: float | None) -> float:
    for rate in (stated, given):
        if rate and MIN_RATE <= rate <= MAX_RATE:
            return float(rate)
    if odd := given or stated:
        raise NeedsOptionError(path, "rate", f"would be at {odd:g} Hz, outside {MIN_RATE} to {MAX_RATE:,}")
    raise NeedsOptionError(path, "rate", "does not state its sampling rate")
