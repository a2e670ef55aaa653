"""Units of voltage and time, and the way from a file's own to millivolts."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Floats
from ecgfed_plugins.dataset.formats.limits import BLOCK_VALUES
from ecgfed_plugins.dataset.formats.read_options import NeedsOptionError
from ecgfed_plugins.dataset.formats.stored import Stored

_PREFIXES = {"": 1e-3, "m": 1.0, "milli": 1.0, "u": 1e3, "μ": 1e3, "micro": 1e3, "n": 1e6, "nano": 1e6}
_SCALES = {prefix + volt: scale for prefix, scale in _PREFIXES.items() for volt in ("v", "volt", "volts")}
SECONDS = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3}
SECONDS |= {"us": 1e-6, "μs": 1e-6, "microseconds": 1e-6, "ns": 1e-9}
# Peak to peak, an ECG is near 1 mV, and a mistaken unit is off by a factor of hundreds.
SMALLEST_SWING, LARGEST_SWING = 0.02, 25.0
WINDOW_SECONDS, WINDOWS = 2, 100


def scale_of(unit: str) -> float | None:
    """How many of a unit make a millivolt; None if it is no voltage."""
    return _SCALES.get(unit.strip().casefold())


def given_scale(units: str | float) -> float:
    """The same for the `units` option."""
    scale = scale_of(units) if isinstance(units, str) else units
    if scale is None or not 1e-9 <= scale <= 1e12:
        raise EcgfedError(f"'{units}' is not a unit. Give mV, uV, V, or the number of units in a millivolt.")
    return scale


def to_millivolts(path: Path, stored: Stored, rate: float, units: str | float | None) -> Floats:
    """Scale the signal in place. `units` also replaces a stated unit that the amplitudes disprove."""
    given = None if units is None else given_scale(units)
    scales = np.array([scale or given or np.nan for scale in stored.scales])
    if np.isnan(scales).any():
        raise NeedsOptionError(path, "units", "does not state its unit")
    for part in stored.signal if stored.signal.size > BLOCK_VALUES else [stored.signal]:
        part[np.isinf(part)] = np.nan
    swings = _swings(stored.signal, rate)
    if given and not _plausible(_typical(swings, scales)):
        scales[:] = given
    if not _plausible(swing := _typical(swings, scales)):
        raise NeedsOptionError(
            path, "units", f"would swing by {swing:.3g} mV, where an ECG swings by about 1"
        )
    np.divide(stored.signal, scales[:, None], out=stored.signal, dtype=np.float32)
    return stored.signal


def _swings(signal: Floats, rate: float) -> Floats:
    """Peak to peak in short windows, (leads, windows), so that drift and rare artefacts do not count."""
    width = min(round(WINDOW_SECONDS * rate), signal.shape[1])
    starts = np.linspace(0, signal.shape[1] - width, min(WINDOWS, signal.shape[1] // width), dtype=np.int64)
    windows = (signal[:, start : start + width] for start in starts)
    return np.stack([np.fmax.reduce(part, axis=1) - np.fmin.reduce(part, axis=1) for part in windows], axis=1)


def _typical(swings: Floats, scales: NDArray[np.float64]) -> float:
    """A flat signal has no unit to get wrong, and passes."""
    moving = (swings / scales[:, None])[swings > 0]
    return float(np.median(moving)) if len(moving) else 1.0


def _plausible(swing: float) -> bool:
    return SMALLEST_SWING <= swing <= LARGEST_SWING
