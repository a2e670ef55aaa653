"""Plugins in a lone Python file, which a run file lists under `plugin_files`."""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from ecgfed_core.errors import EcgfedError
from ecgfed_core.storage import cache_home, write_file


def import_file(path: Path) -> ModuleType:
    """Under a name that every process derives alike, and that changes when the file does."""
    source = path.read_bytes()
    stem = re.sub(r"\W", "_", path.stem)
    name = f"{stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:8]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def digest_of(files: Iterable[str]) -> str:
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()[:16]


def describe_failure(error: BaseException, path: Path | None = None) -> str:
    if isinstance(error, EcgfedError):
        return str(error)
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    return f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")


def allow(path: Path) -> None:
    """Note that the user chose to run this file."""
    if not _mark(path).exists():
        write_file(_mark(path), b"")


def is_allowed(path: Path) -> bool:
    return path.is_absolute() and path.is_file() and _mark(path).exists()


def allow_content(sha256: str) -> None:
    """Note that the user ran this very code, wherever a copy of it may lie."""
    if not is_allowed_content(sha256):
        write_file(_marks() / sha256, b"")


def is_allowed_content(sha256: str) -> bool:
    return (_marks() / sha256).exists()


def check_allowed(path: Path, config: Path, kind: str = "plugin") -> None:
    """Opening a run folder from someone else must not run their code."""
    if not path.is_file():
        raise EcgfedError(f"{config} needs the {kind} file {path}. Restore it, or correct its path there.")
    if not is_allowed(path):
        raise EcgfedError(
            f"{config} needs the code in {path}, which you have not run before. "
            f"If you trust it, allow it with 'ecgfed plugins --file {path}'."
        )


def _mark(path: Path) -> Path:
    return _marks() / hashlib.sha256(bytes(path.resolve())).hexdigest()


def _marks() -> Path:
    return cache_home().with_name("allowed")
