"""Which files are recordings, and which files make up one."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from ecgfed_core import EcgfedError, file_digest
from ecgfed_plugins.dataset.formats.limits import MAX_FILE_BYTES, MAX_HEADER_BYTES

Lines = list[list[str]]

TEXT = (".csv", ".tsv", ".txt", ".tab", ".asc")
READABLE = (".hea", ".edf", *TEXT)
# These may well hold an ECG, so they are found, to be listed as left out rather than vanish.
UNREADABLE = (".dat", ".mat", ".bdf", ".dcm", ".ecg", ".scp", ".xml", ".xls", ".xlsx", ".npy")

_LITTER = re.compile(r"[.~].*|__MACOSX|\$RECYCLE\.BIN|System Volume Information|@eaDir", re.I)
_PAPERWORK = re.compile(
    r"(readme|licen[cs]e|copying|changelog|(sha\d+|md5)sums?)(\W.*)?|(records|annotators|manifest)\.\w+", re.I
)


def find_recordings(path: Path) -> list[Path]:
    """The recordings at or under a path, sorted. A WFDB record is given by its header."""
    if not path.is_dir():
        if not (main := main_file(path)).exists():
            raise EcgfedError(f"{path} does not exist. Give a recording, or a folder of them.")
        return [main]
    files = [file for file in walk(path) if file.suffix.lower() in READABLE + UNREADABLE]
    companions = {part for file in files for part in parts(file)[1:] if part != file}
    return sorted(file for file in files if file not in companions and main_file(file) == file)


def fingerprint(path: Path) -> str:
    """A digest of the content of every file of a recording, annotations included."""
    return hashlib.sha256(" ".join(map(_digest, parts(main_file(path)))).encode()).hexdigest()


def main_file(path: Path) -> Path:
    """The header, for a WFDB record's stem or signal file; else the path itself."""
    if path.suffix.lower() in READABLE:
        return path
    stem = path.with_suffix("") if path.suffix in (".dat", ".mat", ".atr") else path
    header = Path(f"{stem}.hea")
    return header if os.path.isfile(header) else path  # noqa: PTH113


def is_annotated(path: Path) -> bool:
    return path.suffix == ".hea" and path.with_suffix(".atr").is_file()


def parts(path: Path, lines: Lines | None = None) -> list[Path]:
    """The files of a recording, the given one first. `lines` are those of its header, if they are at hand."""
    if path.suffix != ".hea":
        return [path]
    named = _named_in(path, lines)
    segments = [part for header in named if header.suffix == ".hea" for part in _named_in(header)]
    return [path, *named, *segments, path.with_suffix(".atr")]


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def header_text(header: Path) -> str:
    with suppress(OSError, ValueError), open_text(header) as file:
        return file.read(MAX_HEADER_BYTES)
    return ""


def header_lines(header: Path | str) -> Lines:
    """The fields on each line of a WFDB header, or of its text. Quicker than wfdb, and takes a broken one."""
    lines = (header if isinstance(header, str) else header_text(header)).splitlines()
    return [fields for line in lines if (fields := line.split()) and not fields[0].startswith("#")]


def file_names(lines: Lines) -> list[str]:
    """The signal files or segments that a header names, each once and without any folder."""
    return list(dict.fromkeys(Path(name).name for name in dict.fromkeys(line[0] for line in lines[1:])))


def _named_in(header: Path, lines: Lines | None = None) -> list[Path]:
    lines = lines or header_lines(header)
    suffix = ".hea" if lines and "/" in lines[0][0] else ""
    return [header.parent / (name + suffix) for name in file_names(lines)]


def _digest(path: Path) -> str:
    """A file that cannot be read, or is too large to be, is refused when its recording is read."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            return file_digest(path)
    return "unread"


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file but litter and paperwork. Links are followed, except back into a folder above."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = [entry for entry in folder.iterdir() if not _LITTER.fullmatch(entry.name)]
    except OSError as error:
        raise EcgfedError(f"{folder} cannot be listed: {error.strerror}. Allow it, or move it out.") from None
    for entry in entries:
        if entry.is_dir():
            if not (entry / "config.toml").exists():  # A run's own tables are no recordings.
                yield from walk(entry, above | {real})
        elif not _PAPERWORK.fullmatch(entry.name):
            yield entry
