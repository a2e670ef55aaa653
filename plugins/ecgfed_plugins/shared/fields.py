"""A record's fields, such as age and sex, as numbers."""

from math import isfinite

from ecgfed_core import RunConfig, UnusableRecordError, did_you_mean
from ecgfed_core.contracts import Recording

SIGNAL_INPUTS = ("signal", "rr", "rr_means", "pattern", "template")
WORDS = {"f": 0.0, "female": 0.0, "m": 1.0, "male": 1.0, "no": 0.0, "false": 0.0, "yes": 1.0, "true": 1.0}
BLANK = {"", "nan", "na", "n/a", "unknown"}


def fields_of(config: RunConfig) -> list[str]:
    """Those that the run's model takes: its inputs that do not come from the signal."""
    return [name for name in config.model.inputs() if name not in SIGNAL_INPUTS]


def field_value(recording: Recording, name: str) -> float:
    """Female and no are 0, male and yes are 1. Raises `UnusableRecordError` where there is no number."""
    fields = {key.casefold(): text.strip().casefold() for key, text in recording.fields.items()}
    if (text := fields.get(name.casefold())) is None:
        hint = did_you_mean(name, fields) if fields else "Give it in a column of a manifest."
        raise UnusableRecordError(f"no {name}", hint.rstrip("."))
    if text in BLANK:
        raise UnusableRecordError(f"no {name}")
    try:
        value = WORDS[text] if text in WORDS else float(text)
    except ValueError:
        value = float("nan")
    if not (isfinite(value) and abs(value) < 1e30):
        raise UnusableRecordError(f"{name} is not a number", f"'{text[:40]}'")
    return value
