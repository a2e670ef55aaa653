"""Figures that follow from a noised sum, each with the size of its noise.

A figure is an array. Its first entry is the estimate, and the others are what the same formula gives when the
sum is nudged by fresh noise, so one piece of arithmetic yields both a score and its standard deviation.
Nothing is clipped until a score is written down: counts cut off at zero would pull every score toward chance.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ecgfed_core import stream
from ecgfed_core.contracts import NoisedSum
from ecgfed_plugins.shared.scores.score_counts import Doubles

NUDGES, NUDGE = 400, 1e-4
# In standard deviations of its noise: the least count that a score may be divided by.
CLEAR = 4.0

Figure = Doubles
# None stands for a figure that the noise swamps.
Figures = Mapping[str, Figure | None]


def nudged(noised: NoisedSum) -> Figure:
    nudges = stream(0, "nudges").standard_normal((1 + NUDGES, len(noised.total)))
    nudges[0] = 0
    return np.asarray(noised.total + NUDGE * noised.deviation * nudges)


def noise_of(figure: Figure) -> Doubles:
    return np.asarray(np.sqrt(np.mean((figure[1:] - figure[0]) ** 2, 0)) / NUDGE)


def is_clear(count: Figure, deviations: float = CLEAR) -> bool:
    return bool(count[0] > deviations * noise_of(count))


def share(part: Figure, whole: Figure) -> Figure | None:
    return part / whole if is_clear(whole) else None


def mean(figures: Iterable[Figure | None]) -> Figure | None:
    """None if there are none, or if any is swamped."""
    listed = list(figures)
    known = [figure for figure in listed if figure is not None]
    return np.asarray(np.mean(known, 0)) if known and len(known) == len(listed) else None


def counted(count: Figure) -> Any:
    """As whole numbers of at least zero, for display alone."""
    return np.rint(count[0]).clip(0).astype(np.int64).tolist()


def fractions(figures: Figures) -> dict[str, Any]:
    return {key: None if own is None else float(own[0].clip(0, 1)) for key, own in figures.items()}


def noises(figures: Figures) -> dict[str, Any]:
    return {key: None if own is None else float(noise_of(own)) for key, own in figures.items()}
