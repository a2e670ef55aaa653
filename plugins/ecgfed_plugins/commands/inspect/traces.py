"""A drawing in parts small enough for a browser, which page/traces.js reads."""

import base64
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ecgfed_core.contracts import Annotations, Floats
from ecgfed_plugins.commands.inspect.findings import Drawing

# Over all leads. A part is the most that the page shows at once, and this many draw within a frame.
PART_VALUES = 2_000_000
FINEST_MILLIVOLTS = 0.002
GAP = -(2**15)


def split_into_parts(drawing: Drawing) -> Iterator[dict[str, Any]]:
    """The first part also holds what belongs to the whole record."""
    recording, marks = drawing.recording, drawing.marks or Annotations.empty()
    length = max(1, PART_VALUES // len(recording.leads))
    whole = {
        "partSeconds": length / recording.rate,
        "faults": [drawing.faults.get(name) for name in recording.leads],
        "gaps": drawing.gaps.tolist(),
        "peaks": drawing.peaks.tolist(),
        "marks": marks.samples.tolist(),
        "symbols": drawing.symbols,
        "missed": drawing.missed.tolist(),
        "spurious": drawing.spurious.tolist(),
    }
    for start in range(0, recording.signal.shape[1], length):
        span = start / recording.rate, (start + length) / recording.rate
        filtered = (drawing.filtered.get(name) for name in recording.leads)
        yield {
            "whole": None if start else whole,
            "raw": [_pack(lead, recording.rate, *span) for lead in recording.signal],
            "filtered": [
                None if lead is None else _pack(lead, drawing.filtered_rate, *span) for lead in filtered
            ],
        }


def _pack(lead: Floats, rate: float, start: float, end: float) -> dict[str, Any]:
    """16-bit steps between samples, which deflate far better than samples. Parts overlap, so lines meet."""
    first = round(start * rate)
    values = lead[first : round(end * rate) + 1].astype(np.float64)
    known = np.isfinite(values)
    low, high = (values[known].min(), values[known].max()) if known.any() else (0.0, 0.0)
    middle, unit = (low + high) / 2, max(FINEST_MILLIVOLTS, (high - low) / (2**16 - 4))
    levels = np.where(known, np.rint((values - middle) / unit), GAP).astype(np.int16)
    steps = np.diff(levels, prepend=np.int16(0)).astype("<i2")
    packed = base64.b64encode(zlib.compress(steps.tobytes(), 1)).decode()
    return {"start": first / rate, "rate": rate, "middle": middle, "unit": unit, "steps": packed}
