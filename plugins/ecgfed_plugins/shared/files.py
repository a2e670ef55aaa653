"""Where public datasets lie, when they may be fetched, and which files an output may replace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import platformdirs

from ecgfed_core import EcgfedError

LONGEST_HEADING = 2**20

_may_download = ContextVar("may_download", default=True)


def data_home() -> Path:
    """The folder that holds public datasets."""
    return Path(os.environ.get("ECGFED_DATA") or platformdirs.user_cache_path("ecgfed") / "data").expanduser()


@contextmanager
def without_downloads() -> Iterator[None]:
    """For work that uses a public dataset only if it is already here."""
    token = _may_download.set(False)
    try:
        yield
    finally:
        _may_download.reset(token)


def check_may_download(folder: Path) -> None:
    if not _may_download.get():
        raise EcgfedError(f"{folder} does not hold the whole dataset.")


def check_replaceable(path: Path, opening: bytes, kind: str, first_line_ends: bytes = b"") -> None:
    """An output may replace an earlier one of its kind, known by how it opens, and no other file."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            start = file.read(LONGEST_HEADING)
        if not (start.startswith(opening) and start.splitlines()[0].endswith(first_line_ends)):
            raise EcgfedError(f"{path} exists and is not {kind}. Choose another --out.")
