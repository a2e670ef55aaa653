"""A rate or unit stated in the lines above a table. Two that disagree count as none."""

import re

from ecgfed_plugins.dataset.formats.units import scale_of

_NUMBER = r"(?P<number>\d{1,6}(?:[.,]\d{1,9})?)"
_HERTZ = r"(?P<unit>k?hz|hertz|sps|samples ?(?:/|per) ?s)"
_NAMED_RATE = re.compile(
    rf"(?:sampl\w{{0,3}}[ _]?(?:rate|freq\w{{0,6}})|sampled at|\bfs)"
    rf"(?:[\W_]{{0,3}}hz)?\W{{0,9}}{_NUMBER} ?{_HERTZ}?",
    re.I,
)
_ANY_RATE = re.compile(rf"(?<![\d.]){_NUMBER} ?{_HERTZ}", re.I)
_FILTER = re.compile(
    r"filt|pass|notch|mains|band|cut|line|power|\b[hl]pf?\b|\bac\b|\d ?(?:hz)? ?(?:-|\u2013|to) ?[\d.]+ ?hz",
    re.I,
)
_VOLTS = re.compile(r"(?:\bunits?\W{1,9}|[(\[])(v)\b|\b([muµμn]v|(?:milli|micro|nano)?volts?)\b", re.I)
# "10 mm/mV", "4.88 uV" and "uV per bit" describe the paper or the converter, and not the numbers.
_RATIO = re.compile(r"(?:\d ?|/ ?|per )(?:[muµμn]v|\w{0,5}volts?)\b|\b\w{1,10} ?(?:/| per ) ?\w*", re.I)


def stated_rate(titles: list[str]) -> float | None:
    named = [match for title in titles for match in _NAMED_RATE.finditer(title)]
    bare = [match for title in titles if not _FILTER.search(title) for match in _ANY_RATE.finditer(title)]
    return _only({_hertz(match) for match in named or bare})


def stated_scale(titles: list[str]) -> float | None:
    found = [match for title in titles for match in _VOLTS.finditer(_RATIO.sub(" ", title))]
    return _only({scale_of(match[1] or match[2]) for match in found})


def _hertz(match: re.Match[str]) -> float:
    return float(match["number"].replace(",", ".")) * (1000 if (match["unit"] or "").lower() == "khz" else 1)


def _only(values: set[float | None]) -> float | None:
    return values.pop() if len(values) == 1 else None
