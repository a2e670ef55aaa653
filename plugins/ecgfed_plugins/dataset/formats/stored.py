"""What each format's reader returns, and how it fails."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ecgfed_core import EcgfedError, UnusableRecordError
from ecgfed_core.contracts import Annotations, Floats


@dataclass(frozen=True)
class Stored:
    """A file's ECG channels as (leads, samples), in its own units. What it does not state is None or "".

    `scales` holds each lead's units in a millivolt.
    """

    signal: Floats
    rate: float | None
    names: Sequence[str]
    scales: Sequence[float | None]
    annotations: Annotations | None = None
    fields: Mapping[str, str] = field(default_factory=dict)


@contextmanager
def failing_as(reason: str) -> Iterator[None]:
    """Around a library's parser, which raises errors of many kinds for a broken file.

    Its warnings are of what it could read all the same, such as an odd date, and are not for the user.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except EcgfedError, MemoryError:
        raise
    except Exception as error:
        raise UnusableRecordError(reason, " ".join(str(error).split())[:200]) from None
