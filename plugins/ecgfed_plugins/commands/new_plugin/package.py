"""A plugin package, from the starter of its hook point. Starters are modules, so linters see them."""

import keyword
import re
import shlex
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ecgfed_core import CONTRACTS, Catalog, EcgfedError, did_you_mean, usable_commands

HOOK_POINTS = [*CONTRACTS, "command"]
# A task cannot be set on a registry run, whose model and loss are for another.
RUN_FILE = "run.toml"


@dataclass(frozen=True)
class Package:
    hook: str
    name: str
    folder: Path

    @property
    def module(self) -> str:
        return f"ecgfed_{self.name}"

    @property
    def source(self) -> Path:
        return self.folder / self.module / "__init__.py"

    @property
    def class_name(self) -> str:
        """With the hook point last, it cannot be the name of something that the starter imports."""
        return f"{self.name.title().replace('_', '')}{self.hook.title()}"

    def steps(self, folder: Path) -> list[str]:
        path = shlex.quote(str(folder))
        use = f"ecgfed run quickstart --set {self.hook}={self.name}"
        if self.hook == "command":
            use = f"ecgfed {self.name.replace('_', '-')} RUN"
        elif self.hook == "task":
            use = f"ecgfed run {shlex.quote(str(folder / RUN_FILE))}"
        elif self.hook == "explainer":
            use = f"ecgfed explain RUN --explainer {self.name}"
        return [f"pip install pytest --editable {path}", f"pytest {path}", use]


def write_package(hook: str, name: str, out: Path | None) -> Package:
    package = Package(hook, name, out or Path(f"ecgfed-{name}"))
    _check(package)
    starter = files(__package__).joinpath("starters", f"{hook}.py").read_text("utf-8")
    source = re.sub(r"\bstarter\b", name, starter.replace("Starter", package.class_name))
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    texts = {
        package.folder / path: templates.get_template(template).render(package=package, here=Path())
        for template, path in [
            ("pyproject.toml.jinja", "pyproject.toml"),
            ("README.md.jinja", "README.md"),
            ("test.py.jinja", f"tests/test_{package.module}.py"),
            *([("run.toml.jinja", RUN_FILE)] if hook == "task" else []),
        ]
    }
    for path, text in (texts | {package.source: source, package.source.with_name("py.typed"): ""}).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return package


def _check(package: Package) -> None:
    hook, name, catalog = package.hook, package.name, Catalog()
    if hook not in HOOK_POINTS:
        raise EcgfedError(f"There is no hook point '{hook}'. {did_you_mean(hook, HOOK_POINTS)}")
    if not re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or keyword.iskeyword(name):
        raise EcgfedError(f"{name!r} cannot name a plugin. Use small letters, digits and _, as in my_{hook}.")
    taken = (
        [command.__name__ for command in usable_commands(catalog)]
        if hook == "command"
        else catalog.plugins[hook]
    )
    # The last are modules of ecgfed's own, and words that `--set` would not read as a name.
    if name in (*taken, "core", "plugins", "none", "true", "false", "nan", "inf"):
        raise EcgfedError(f"The name '{name}' is taken. Choose another.")
    if package.folder.is_file() or any(not path.name.startswith(".") for path in package.folder.glob("*")):
        raise EcgfedError(f"{package.folder} is in use. Choose a new or empty --out.")
