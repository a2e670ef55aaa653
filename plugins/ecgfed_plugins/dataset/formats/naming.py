"""Names for leads that a file leaves unnamed."""

from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

import numpy as np

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import DERIVED, STANDARD_LEADS, Floats
from ecgfed_plugins.dataset.formats.channels import NEGATED, is_lead, split_label
from ecgfed_plugins.dataset.formats.read_options import NeedsOptionError
from ecgfed_plugins.dataset.formats.stored import Stored

_LIMBS = {"I": (1.0, 0.0), "II": (0.0, 1.0), **DERIVED}
# The share of the limb leads that may break their relations. Leads denoised one by one reach 0.25.
MAX_MISFIT = 0.33
SAMPLES_COMPARED = 20_000


def name_leads(path: Path, stored: Stored, given: Sequence[str] | None) -> tuple[str, ...]:
    """The file's own names where it has them, else the given ones, else the standard order if proven.

    A negated lead, such as -aVR of the Cabrera order, is turned upright in `stored`.
    """
    if any(map(is_lead, stored.names)):
        names = _turn_upright(stored.signal, stored.names)
    elif given and len(given) == len(stored.names):
        names = _turn_upright(stored.signal, [_given_name(name) for name in given])
        _check_limbs(path, stored, tuple(names[:6]))
    else:
        names = _unaided(path, stored, len(given or ()))
    counts = Counter(names)
    if repeated := [name for name in STANDARD_LEADS if counts[name] > 1]:
        raise UnusableRecordError("repeated lead", f"{counts[repeated[0]]} channels are called {repeated[0]}")
    return tuple(f"{name}{place}" if counts[name] > 1 else name for place, name in enumerate(names, 1))


def _given_name(spelling: str) -> str:
    name = split_label(spelling)[0]
    return name if is_lead(name) else spelling.strip()


def _turn_upright(signal: Floats, names: Sequence[str]) -> Sequence[str]:
    """The names once that is done. A negated lead stays as it is where the file also has it upright."""
    upright = list(names)
    for place, name in enumerate(names):
        if is_lead(name) and (bare := name.removeprefix(NEGATED)) not in names:
            signal[place] *= -1
            upright[place] = bare
    return upright


def _unaided(path: Path, stored: Stored, given: int) -> Sequence[str]:
    count = len(stored.names)
    limbs = _limb_order(stored.signal) if count == len(STANDARD_LEADS) else None
    if limbs == tuple(_LIMBS):
        return STANDARD_LEADS
    if all(stored.names):
        return stored.names
    if not any(np.fmax.reduce(lead) > np.fmin.reduce(lead) for lead in stored.signal):
        raise UnusableRecordError("no signal", "every column is flat")
    cause = f"does not name its {count} leads" if count > 1 else "does not name its lead"
    cause += f" (names given: {given})" if given else ""
    cause += f"; the first six look like {', '.join(limbs)}" if limbs else ""
    raise NeedsOptionError(path, "leads", cause)


def _check_limbs(path: Path, stored: Stored, given: tuple[str, ...]) -> None:
    """One `leads` covers many files, and they need not all have come from one machine."""
    if {*given} == {*_LIMBS} and (misfits := _misfits(stored.signal)):
        best = min(misfits, key=misfits.__getitem__)
        if misfits[best] < MAX_MISFIT < misfits[given] and misfits[given] > 2 * misfits[best]:
            raise NeedsOptionError(
                path, "leads", f"has its first six leads in another order: {', '.join(best)}"
            )


def _limb_order(signal: Floats) -> tuple[str, ...] | None:
    """The order in which the first six leads best obey Einthoven's and Goldberger's relations, if any."""
    misfits = _misfits(signal)
    return min(
        (order for order in misfits if misfits[order] < MAX_MISFIT), key=misfits.__getitem__, default=None
    )


def _misfits(signal: Floats) -> dict[tuple[str, ...], float]:
    limbs = signal[:6, :: 1 + signal.shape[1] // SAMPLES_COMPARED].astype(np.float64)
    off_rails = (limbs > np.fmin.reduce(limbs, axis=1)[:, None]) & (
        limbs < np.fmax.reduce(limbs, axis=1)[:, None]
    )
    off_rails = off_rails[:, 1:] & off_rails[:, :-1]
    working = 10 * off_rails.sum(axis=1) > off_rails.shape[1]
    # Steps, because baselines are often removed lead by lead.
    steps = np.diff(limbs)[working][:, off_rails[working].all(axis=0)]
    if working.sum() < 3 or not steps.any():
        return {}
    orders = list(permutations(_LIMBS))
    mixes = np.array([[_LIMBS[name] for name in order] for order in orders])[:, working]
    products = steps @ steps.T
    explained = np.einsum("oij,ji->o", mixes @ np.linalg.pinv(mixes), products) / products.trace()
    return dict(zip(orders, np.sqrt((1 - explained).round(9).clip(0)).tolist(), strict=True))
