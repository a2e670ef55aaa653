"""What a dataset hands over: one recording, and where it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

Unit = Literal["beat", "record"]

UNLABELLED = -1


@dataclass(frozen=True)
class Source:
    """A recording that has not been read yet.

    `fingerprint` must change whenever the content can, other than through the dataset's options or
    code: cached examples are found by it. `site` is the hospital that it came from, if there are several.
    """

    name: str
    patient: str
    fingerprint: str
    site: str = ""


@dataclass(frozen=True)
class Annotations:
    """R peaks in rising order, each with an index into the dataset's classes or `UNLABELLED`."""

    samples: Integers
    labels: Integers

    @classmethod
    def empty(cls) -> Annotations:
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64))


@dataclass(frozen=True)
class Recording:
    """A signal in millivolts, shaped (leads, samples), at `rate` samples a second.

    Gaps are NaN. Labels are in `annotations` if they belong to beats, and in `label` if they belong to
    the whole recording. `stand_ins` maps a lead that the recording lacks to one that may take its
    place; a run that uses one says so.

    Where a recording can have several labels, `findings` says of each that it is present (True), absent
    (False) or was not recorded (None). Any other label was not recorded either, unless `others_absent`.
    `fields` are what a header or manifest states, such as age and sex. The core fills in `classes`, the
    names that `label` and `annotations` index.
    """

    signal: Floats
    rate: float
    leads: tuple[str, ...]
    annotations: Annotations | None = None
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    label: int = UNLABELLED
    findings: Mapping[str, bool | None] | None = None
    others_absent: bool = False
    fields: Mapping[str, str] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
