"""WFDB headers that are in public use, and that wfdb refuses."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ecgfed_plugins.dataset.formats.files import Lines, parts


@contextmanager
def readable_header(path: Path, lines: Lines) -> Iterator[Path]:
    """The header itself, or a mended copy among links to the record's other files: wfdb takes only a path."""
    if not lines or (mended := _mend_record_line(lines[0])) == lines[0]:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="ecgfed-") as folder:
        for part in {part for part in parts(path) if part != path and part.is_file()}:
            try:
                Path(folder, part.name).symlink_to(part.absolute())
            except OSError:  # Windows lets few users make links.
                shutil.copyfile(part, Path(folder, part.name))
        with (copy := Path(folder, path.name)).open("x", encoding="utf-8") as file:
            file.writelines(" ".join(fields) + "\n" for fields in (mended, *lines[1:]))
        yield copy


def _mend_record_line(fields: list[str]) -> list[str]:
    """The 2020 Challenge names a record "E00001.mat", and a length of 0 means that it is not known."""
    name, *rest = fields
    return [name.replace(".", "_"), *(rest[:2] if rest[2:3] == ["0"] else rest)]
