"""What a header states beside the signal, such as age and sex. What it gives as unknown is ""."""

import re
from collections.abc import Iterable
from contextlib import suppress

from ecgfed_plugins.shared.fields import OLDEST

_SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}
_UNKNOWN = ("?", "x", "u", "unknown", "n/a", "na", "nan")
_TAGGED = re.compile(r"<(\w+)>:?([^<]*)")
_MIT_BIH = re.compile(r"(-?\d{1,3}|\?) ([MF])(?: |$)")


def comment_fields(comments: Iterable[str]) -> dict[str, str]:
    """From WFDB comments such as "Age: 71", "<age>: 71 <sex>: F" and, as the first one, "71 F"."""
    stated: dict[str, str] = {}
    for number, comment in enumerate(line.strip("# \t") for line in comments):
        if not number and (match := _MIT_BIH.match(comment)):
            pairs = [("age", match[1]), ("sex", match[2])]
        else:
            name, colon, value = comment.partition(":")
            pairs = _TAGGED.findall(comment) or [(name, value)] * bool(colon)
        for name, value in pairs:
            stated.setdefault(name.strip().casefold(), value.strip())
    stated.pop("dx", None)  # These are labels.
    if "gender" in stated:
        stated.setdefault("sex", stated["gender"])
    return stated | {
        name: clean(stated[name]) for name, clean in (("age", age), ("sex", sex)) if name in stated
    }


def age(text: str) -> str:
    with suppress(ValueError):
        return f"{years:g}" if 0 <= (years := float(text)) < OLDEST else ""
    return "" if text.casefold() in _UNKNOWN else text


def sex(text: str) -> str:
    return "" if text.casefold() in _UNKNOWN else _SEXES.get(text.casefold(), text)
