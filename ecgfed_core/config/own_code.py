"""The code of a user's own network: a file with the neighbours that it imports, or an object from Python."""

import ast
import builtins
import hashlib
import inspect
import json
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

from ecgfed_core.errors import EcgfedError
from ecgfed_core.storage import write_file

# In a run folder: the network's files as they were when it trained.
NETWORK_COPY = "network"


@dataclass(frozen=True)
class NetworkFile:
    """A file as it was when read. `read` runs nothing, and `load` runs only what `sha256` covers.

    `sources` holds each module by its dotted name within the file's folder. They are imported as one
    package of their own, so the folder is never on `sys.path` and no other folder's modules are met.
    """

    path: Path
    sources: Mapping[str, tuple[Path, bytes]]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise EcgfedError(f"There is no network file {path}. Correct the path.")
        sources, waiting = dict[str, tuple[Path, bytes]](), [(_module_of(path), path)]
        while waiting:
            name, file = waiting.pop()
            if name not in sources and file.is_file():
                sources[name] = file, file.read_bytes().replace(b"\r\n", b"\n")
                for parts in _imported(sources[name][1], file.relative_to(path.parent).parts[:-1]):
                    place = path.parent.joinpath(*parts)
                    waiting += [
                        (".".join(parts), own) for own in (Path(f"{place}.py"), place / "__init__.py")
                    ]
        return cls(path, sources)

    @property
    def sha256(self) -> str:
        """The same wherever the folder is, and whatever the file itself is called."""
        texts = {name: text.hex() for name, (_, text) in self.sources.items()}
        texts[""] = texts.pop(_module_of(self.path))
        return hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()

    def copy_to(self, folder: Path) -> None:
        for path, source in self.sources.values():
            write_file(folder / path.relative_to(self.path.parent), source)

    def load(self) -> ModuleType:
        package = "network_" + hashlib.sha256(bytes(self.path) + self.sha256.encode()).hexdigest()[:12]
        if package not in sys.modules:
            sys.meta_path.insert(0, _Importer(package, self.sources))
        return import_module(f"{package}.{_module_of(self.path)}")


def _module_of(path: Path) -> str:
    return path.stem.replace(".", "_")


def _imported(source: bytes, package: Sequence[str]) -> Iterator[Sequence[str]]:
    """Every module that an `import` statement might mean, with the packages above it."""
    with suppress(SyntaxError, ValueError):  # Running it will say so.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start: list[str] = []
                if isinstance(node, ast.ImportFrom):
                    start += package[: len(package) + 1 - node.level] if node.level else []
                    start += node.module.split(".") if node.module else []
                for alias in node.names:
                    parts = [*start, *alias.name.split(".")]
                    yield from (parts[: end + 1] for end in range(len(parts)))


class _Importer:
    def __init__(self, package: str, sources: Mapping[str, tuple[Path, bytes]]) -> None:
        self._package, self._sources = package, {f"{package}.{name}": own for name, own in sources.items()}

    def _has(self, name: str) -> bool:
        return any(f"{own}.".startswith(f"{name}.") for own in self._sources)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not self._has(name):
            return None
        is_package = name not in self._sources or self._sources[name][0].name == "__init__.py"
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in self._sources:
            path, source = self._sources[module.__name__]
            vars(module).update(
                __file__=str(path), __builtins__=vars(builtins) | {"__import__": self._import}
            )
            exec(compile(source, path, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if level or not self._has(f"{self._package}.{name.partition('.')[0]}"):
            return builtins.__import__(name, globals, locals, fromlist, level)
        return builtins.__import__(name, {"__package__": self._package}, locals, fromlist, 1)


def digest_of_object(factory: Callable[..., Any]) -> str:
    """Of its code, and of the user's code and constants that it names. The rest of a script may change."""
    return hashlib.sha256(repr(list(_definition(factory, set()))).encode()).hexdigest()


def _definition(value: Any, seen: set[int], names: Sequence[str] = ()) -> Iterator[object]:
    parts: Any = ()
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, tuple | list | set | frozenset):
        parts = value if isinstance(value, tuple | list) else sorted(value, key=repr)
    elif isinstance(value, dict) and id(value) not in seen:
        seen.add(id(value))
        parts = [own for key, item in value.items() for own in (key, item)]
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_names, value.co_varnames, value.co_consts
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, staticmethod | classmethod | property):
        parts = [value.fget if isinstance(value, property) else value.__func__]
    elif id(value) in seen or not _is_the_users(value):
        yield getattr(value, "__name__", type(value).__name__)
        parts = [value.__wrapped__] if inspect.isfunction(value) and hasattr(value, "__wrapped__") else ()
    else:
        seen.add(id(value))
        if inspect.isfunction(value):
            names, cells = (
                list(_names_in(value.__code__)),
                [own.cell_contents for own in value.__closure__ or ()],
            )
            named = [value.__globals__[name] for name in names if name in value.__globals__]
            parts = value.__code__, value.__defaults__, value.__kwdefaults__, cells, named
        elif inspect.isclass(value):
            members = vars(value).items()
            parts = value.__bases__, [(key, own) for key, own in members if key[:2] != "__" or callable(own)]
        elif inspect.ismodule(value):
            seen.remove(id(value))  # Each function names other parts of it.
            parts, names = [vars(value)[name] for name in names if name in vars(value)], ()
    for part in parts:
        yield from _definition(part, seen, names)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    yield from (name for own in code.co_consts if isinstance(own, CodeType) for name in _names_in(own))


def _is_the_users(value: Any) -> bool:
    if inspect.isfunction(value):
        file = value.__code__.co_filename
    elif inspect.isclass(value) and value.__module__ == "__main__":
        return True
    else:
        file = getattr(inspect.getmodule(value), "__file__", "")
    installed = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<frozen")
    return bool(file) and not file.startswith(installed) and "site-packages" not in file
