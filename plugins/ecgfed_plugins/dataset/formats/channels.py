"""Which channels are ECG leads, and what they are called."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import STANDARD_LEADS, lead_name

_UNIT = re.compile(r"(.*?)\s*[(\[](.*)[)\]]|(.*?)(?:^|\W|_)(?:in )?([muμn]v|m?s|m?sec)", re.I)
_DECORATION = re.compile(r"^(?:(?:e[ck]g|leads?)[\W_]*)+|^d(?=i+$)|[\W_]+(?:ref|e[ck]g|lead)$", re.I)
_OTHER_LEAD = re.compile(r"v[1-9]?r?|v[xyz]|(?:mcl|ml|mv|cm|cc|cs)[1-6]?|d[1-3]", re.I)
_UNNAMED = re.compile(
    r"(?:ch|chan|channel|col|column|lead|sig|signal|amplitude|voltage|value|)[\W_]*\d*", re.I
)
_ECG = re.compile(r"e[ck]g", re.I)
# A dash is a sign in "ECG -aVR" and "ECG--aVR", and only parts two words in "ECG-aVR" and "ECG - aVR".
_SIGN = re.compile(r"^[-\u2010-\u2015]|(?<![^\W_])[-\u2010-\u2015](?=[a-z])|\u2212|[(\[]-[)\]]", re.I)
_DASH = r"[-\u2010-\u2015\u2212]"
_TRAILING_SIGN = re.compile(rf"[(\[{{] *{_DASH} *[)\]}}]|{_DASH}(?= *(?:[(\[]|$))")
_NEGATION = re.compile(
    r"[(\[]?(?:minus|neg(?:ative?|ated)?|inv(?:erted|erse)?|rev(?:ersed?)?|flip(?:ped)?)\.?[)\]]?"
    rf"|[(\[]?[*x\u00d7] ?\(?{_DASH}1[)\]]*|\(?{_DASH}1\)? ?[*x\u00d7]|\({_DASH}1\)",
    re.I,
)
NEGATED = "-"
# The patterns above take time with the square of a label's length.
MAX_LABEL = 100


def split_labels(labels: Iterable[str]) -> list[tuple[str, str]]:
    """Those of one file. A dash after every lead, as in "I [-], II [-]", says that they have no unit."""
    labels = list(labels)
    split = [split_label(label) for label in labels]
    plain = [split_label(_TRAILING_SIGN.sub(" ", _normalised(label))) for label in labels]
    leads = [(own[0], bare[0]) for own, bare in zip(split, plain, strict=True) if is_lead(own[0])]
    unitless = leads and leads != [("-aVR", "aVR")] and all(own != bare for own, bare in leads)
    return plain if unitless else split


@lru_cache(maxsize=256)
def split_label(label: str) -> tuple[str, str]:
    """The name and unit in a label such as "ECG Lead II (mV)". A negated lead's name starts with "-"."""
    label = _normalised(label)
    leading = _SIGN.search(label)
    # Between a lead and a word, as in "II -mV", a dash is no sign.
    if leading and _is_unsigned_lead(_split_unsigned(label[: leading.start()].strip(" -_"))[0]):
        leading = None
    for sign in filter(None, (leading, _TRAILING_SIGN.search(label), _NEGATION.search(label))):
        name, unit = _split_unsigned(f"{label[: sign.start()]} {label[sign.end() :]}".strip(" _"))
        if _is_unsigned_lead(name):
            return NEGATED + name, unit
    return _split_unsigned(label)


def _normalised(label: str) -> str:
    return unicodedata.normalize("NFKC", label[:MAX_LABEL]).strip(" \t'\"#")


def _split_unsigned(label: str) -> tuple[str, str]:
    name, unit = label, ""
    if match := _UNIT.fullmatch(name):
        name, unit = (part.strip() for part in match.groups() if part is not None)
    bare = lead_name(re.sub(r"[ _]", "", _DECORATION.sub("", name)))
    if _is_unsigned_lead(bare):
        return bare, unit
    return (lead_name(unit), "") if lead_name(unit) in STANDARD_LEADS else (name, unit)


def is_lead(name: str) -> bool:
    return _is_unsigned_lead(name.removeprefix(NEGATED))


def _is_unsigned_lead(name: str) -> bool:
    return name in STANDARD_LEADS or bool(_OTHER_LEAD.fullmatch(name))


def ecg_channels(names: Sequence[str]) -> list[int]:
    """The channels named as leads or as an ECG or, if there are none, those whose names say nothing."""
    named = [index for index, name in enumerate(names) if is_lead(name) or _ECG.search(name)]
    if chosen := named or [index for index, name in enumerate(names) if _UNNAMED.fullmatch(name)]:
        return chosen
    raise UnusableRecordError("no ECG leads", f"its channels are {', '.join(names)[:100] or 'missing'}")
