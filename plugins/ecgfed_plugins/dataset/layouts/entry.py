"""One recording of a layout."""

import os
from dataclasses import dataclass
from pathlib import Path

from ecgfed_core.data.recording import Recording
from ecgfed_core.errors import UnusableRecordError
from ecgfed_plugins.dataset.formats import Hints, NeedsOptionError, read_recording

PREVIEW_SAMPLES = 20_000

Preview = Recording | NeedsOptionError | UnusableRecordError


@dataclass(frozen=True)
class Entry:
    """`label` is the class of the whole recording, if it has one.

    Without `names_patient`, nothing says whose it is, and `patient` is only the file's name.
    """

    path: Path
    patient: str
    label: str = ""
    site: str = ""
    names_patient: bool = True

    def preview(self, hints: Hints) -> Preview:
        """The start of the recording, or what stands in the way."""
        try:
            return read_recording(self.path, hints, limit=PREVIEW_SAMPLES)
        except (NeedsOptionError, UnusableRecordError) as error:
            return error


def record_name(path: Path, root: Path) -> str:
    """Unique under a root, and the same on every system."""
    return Path(os.path.relpath(path, root)).as_posix().removesuffix(".hea")
