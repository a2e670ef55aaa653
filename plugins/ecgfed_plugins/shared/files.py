"""Where public datasets lie, and which files an output may replace."""

import os
from pathlib import Path

import platformdirs

from ecgfed_core import EcgfedError


def data_home() -> Path:
    """The folder that holds public datasets."""
    return Path(os.environ.get("ECGFED_DATA") or platformdirs.user_cache_path("ecgfed") / "data").expanduser()


def check_replaceable(path: Path, opening: bytes, kind: str) -> None:
    """An output may replace an earlier one of its kind, known by how it opens, and no other file."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(opening)) != opening:
                raise EcgfedError(f"{path} exists and is not {kind}. Choose another --out.")
