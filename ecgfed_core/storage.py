"""Where files live, and how they are written so that a crash leaves the old file or the new one."""

import csv
import hashlib
import io
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import platformdirs
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ecgfed_core.errors import EcgfedError

# Of every file that is read back. Format 2 has tasks; each reader also takes format 1.
FORMAT = 2
FORMULA_OPENERS = tuple("=+-@\t\r")
Arrays = dict[str, NDArray[Any]]


def cache_home() -> Path:
    """The folder that holds cached examples."""
    return (
        Path(os.environ.get("ECGFED_CACHE") or platformdirs.user_cache_path("ecgfed")).expanduser() / "beats"
    )


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file, readable by its owner alone, that takes the name `path` once it is whole and on disk."""
    _make_folder(path.parent)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".partial")
    try:
        with naming(path), os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(partial).replace(path)
        _sync_folder(path.parent)
    finally:
        Path(partial).unlink(missing_ok=True)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's errors in writing, such as a full disk, do not say which file was being written."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """A new name is in the folder, not in the file, and a power cut can take it back."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: object) -> None:
    write_file(path, json.dumps(value, indent=1, allow_nan=False).encode())


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as file:
        append_csv(file, rows)


def append_csv(file: IO[bytes], rows: Iterable[Iterable[object]]) -> None:
    text = io.TextIOWrapper(file, "utf-8", "replace", newline="")
    try:
        csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    finally:
        text.detach()


def cell(value: object) -> object:
    """A value for a CSV file, in which text can never be taken for a spreadsheet formula."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_OPENERS) else value


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], notes: Mapping[str, Any]) -> None:
    """Write arrays and JSON notes as one safetensors file, so that they change together."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_file(path, safetensors.numpy.save(contiguous, {"ecgfed": json.dumps({"format": FORMAT, **notes})}))


def load_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            notes = json.loads((file.metadata() or {})["ecgfed"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise EcgfedError(
            f"{path} is damaged or is not ecgfed's ({error}). Restore it from a copy."
        ) from None
    check_format(path, notes.pop("format", None))
    return arrays, notes


def check_format(path: Path | str, version: object) -> None:
    if version not in range(1, FORMAT + 1):
        raise EcgfedError(
            f"{path} has format {version}, and this ecgfed reads up to {FORMAT}. Upgrade ecgfed."
        )
