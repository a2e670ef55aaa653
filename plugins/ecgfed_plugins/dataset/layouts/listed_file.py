"""One recording of a layout."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import Recording
from ecgfed_plugins.dataset.formats import NeedsOptionError, ReadOptions, read_recording

PREVIEW_SAMPLES = 20_000

Preview = Recording | NeedsOptionError | UnusableRecordError


@dataclass(frozen=True)
class ListedFile:
    """`label` is the class of the whole recording, if it has one, or its labels parted by ";".

    `fields` are the other columns of its manifest, by lower-case heading, and `line` is its first row there.
    Without `names_patient`, nothing says whose it is, and `patient` is only the file's name.
    """

    path: Path
    patient: str
    label: str = ""
    site: str = ""
    names_patient: bool = True
    findings: Mapping[str, bool | None] | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    line: int = 0

    def with_fields(self, recording: Recording) -> Recording:
        """A cell that is filled in outranks the file's header."""
        filled = {name: cell for name, cell in self.fields.items() if cell}
        return replace(recording, fields={**self.fields, **recording.fields, **filled})

    def preview(self, read_options: ReadOptions) -> Preview:
        """The start of the recording, or what stands in the way."""
        try:
            return read_recording(self.path, read_options, limit=PREVIEW_SAMPLES)
        except (NeedsOptionError, UnusableRecordError) as error:
            return error


def record_name(path: Path, root: Path) -> str:
    """Unique under a root, and the same on every system."""
    return Path(os.path.relpath(path, root)).as_posix().removesuffix(".hea")
