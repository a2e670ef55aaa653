"""A record's fields, such as age and sex, as numbers."""

from math import isfinite

from ecgfed_core import RunConfig, UnusableRecordError
from ecgfed_core.contracts import Recording

SIGNAL_INPUTS = ("signal", "rr", "rr_means", "pattern", "template")
WORDS = {"f": 0.0, "female": 0.0, "m": 1.0, "male": 1.0, "no": 0.0, "false": 0.0, "yes": 1.0, "true": 1.0}
# Databases write -1 or NaN for an age that they lack, and PTB-XL writes 300 for any over 89.
OLDEST = 150
BLANK = {"", "nan", "na", "n/a", "unknown"}


def fields_of(config: RunConfig) -> list[str]:
    """Those that the run's model takes: its inputs that do not come from the signal."""
    return [name for name in config.model.inputs() if name not in SIGNAL_INPUTS]


def field_value(recording: Recording, name: str) -> float:
    """Female and no are 0, male and yes are 1. Raises `UnusableRecordError` where there is no number."""
    fields = {key.casefold(): text.strip().casefold() for key, text in recording.fields.items()}
    if (text := fields.get(name.casefold())) is None:
        held = f"its fields are {', '.join(fields)}" if fields else "it has no fields"
        raise UnusableRecordError(f"no {name}", f"{held}. Give '{name}' in a column of a manifest")
    if text in BLANK:
        raise UnusableRecordError(f"no {name}")
    try:
        value = WORDS[text] if text in WORDS else float(text)
    except ValueError:
        value = float("nan")
    if name.casefold() == "sex" and value not in (0, 1):
        raise UnusableRecordError("sex is none of F, M, 0 and 1", f"'{text[:40]}'")
    if not (isfinite(value) and abs(value) < 1e30):
        raise UnusableRecordError(f"{name} is not a number", f"'{text[:40]}'")
    if name.casefold() == "age" and not 0 <= value < OLDEST:
        raise UnusableRecordError(f"age is not from 0 to {OLDEST} years", f"'{text[:40]}'")
    return value
