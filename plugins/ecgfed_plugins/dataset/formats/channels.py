"""Which channels are ECG leads, and what they are called."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecgfed_core.data.leads import DERIVED, STANDARD_LEADS, lead_name
from ecgfed_core.data.recording import Floats
from ecgfed_core.errors import UnusableRecordError
from ecgfed_plugins.dataset.formats.hints import NeedsOptionError
from ecgfed_plugins.dataset.formats.stored import Stored

_UNIT = re.compile(r"(.*?)\s*[(\[](.*)[)\]]|(.*?)(?:^|\W|_)(?:in )?([muµμn]v|m?s|m?sec)", re.I)
_DECORATION = re.compile(r"^(?:(?:e[ck]g|lead)[\W_]*)+|^d(?=i+$)|[\W_]+(?:ref|e[ck]g|lead)$", re.I)
_OTHER_LEAD = re.compile(r"v[1-9]?r?|v[xyz]|(?:mcl|ml|mv|cm|cc|cs)[1-6]?|d[1-3]", re.I)
_UNNAMED = re.compile(
    r"(?:ch|chan|channel|col|column|lead|sig|signal|amplitude|voltage|value|)[\W_]*\d*", re.I
)
_ECG = re.compile(r"e[ck]g", re.I)
_LIMB_RELATIONS = np.array(list(DERIVED.values()))
# Leads that were denoised one by one agree only roughly. A wrong order is off by about 1.
RELATION_TOLERANCE = 0.35
RELATION_SAMPLES = 20_000


def split_label(label: str) -> tuple[str, str]:
    """The name and unit in a label such as "ECG Lead II (mV)"."""
    name, unit = label.strip(" \t'\"#"), ""
    if match := _UNIT.fullmatch(name):
        name, unit = (part.strip() for part in match.groups() if part is not None)
    bare = lead_name(_DECORATION.sub("", name))
    if bare in STANDARD_LEADS or _OTHER_LEAD.fullmatch(bare):
        return bare, unit
    return (lead_name(unit), "") if lead_name(unit) in STANDARD_LEADS else (name, unit)


def is_lead(name: str) -> bool:
    return name in STANDARD_LEADS or bool(_OTHER_LEAD.fullmatch(name))


def ecg_channels(names: Sequence[str]) -> list[int]:
    """The channels named as leads or as an ECG or, if there are none, those whose names say nothing."""
    named = [index for index, name in enumerate(names) if is_lead(name) or _ECG.search(name)]
    if chosen := named or [index for index, name in enumerate(names) if _UNNAMED.fullmatch(name)]:
        return chosen
    raise UnusableRecordError("no ECG leads", f"its channels are {', '.join(names)[:100] or 'missing'}")


def name_leads(path: Path, stored: Stored, given: Sequence[str] | None) -> tuple[str, ...]:
    """The file's own names where it has them, else the given ones, else the standard order if proven."""
    names, count = stored.names, len(stored.names)
    if not any(map(is_lead, names)):
        if given and len(given) == count:
            names = [lead_name(name) for name in given]
        elif count == len(STANDARD_LEADS) and _in_standard_order(stored.signal):
            names = STANDARD_LEADS
        elif not all(names):
            detail = f", and {len(given)} names were given" if given else ""
            raise NeedsOptionError(path, "leads", f"does not name its {count} column(s) of signal{detail}")
    counts = Counter(names)
    if repeated := [name for name in STANDARD_LEADS if counts[name] > 1]:
        raise UnusableRecordError("repeated lead", f"{counts[repeated[0]]} channels are called {repeated[0]}")
    return tuple(f"{name}{place}" if counts[name] > 1 else name for place, name in enumerate(names, 1))


def _in_standard_order(signal: Floats) -> bool:
    limbs = signal[:6, :: 1 + signal.shape[1] // RELATION_SAMPLES].astype(np.float64)
    limbs = limbs[:, np.isfinite(limbs).all(axis=0)]
    if not limbs.size:
        return False
    # Steps, because baselines are often removed lead by lead; and only between samples off the rails.
    free = (limbs > limbs.min(axis=1, keepdims=True)) & (limbs < limbs.max(axis=1, keepdims=True))
    steps, free = np.diff(limbs), free[:, 1:] & free[:, :-1]
    working = free.any(axis=1)
    steps = steps[:, free[working].all(axis=0)]
    if working[:2].all():
        errors = (steps[2:] - _LIMB_RELATIONS @ steps[:2])[working[2:]]
        return bool(
            errors.size and np.abs(errors).mean(axis=1).max() < RELATION_TOLERANCE * np.abs(steps[:2]).mean()
        )
    return False
