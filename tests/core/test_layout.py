import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

from ecgfed_core import Catalog

ROOT = Path(__file__).parents[2]


# As drawn in docs/architecture.md, from the bottom up. A module imports only from its own layer or below.
CORE_LAYERS = [
    "errors observer console seeds storage data.recording data.leads data.predictions",
    "contracts hookspecs",
    "config",
    "data",
    "learning store.folder runfolder",
    "federation",
    "store api",
    "cli testing __init__",
]
PLUGIN_LAYERS = [
    "shared",
    "task dataset filter segmenter partitioner model loss privacy aggregator suspension transport explainer",
    "commands runtime",
    "hooks __init__",
]
PUBLIC = ("ecgfed_core", "ecgfed_core.contracts", "ecgfed_core.testing")


def imports_of(path):
    """What the module imports when it runs: type annotations may point anywhere."""
    tree = ast.parse(path.read_text())
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


@pytest.mark.parametrize(
    ("package", "layers"),
    [(ROOT / "ecgfed_core", CORE_LAYERS), (ROOT / "plugins/ecgfed_plugins", PLUGIN_LAYERS)],
)
def test_imports_point_down_the_layers_and_never_in_a_circle(package, layers):
    heights = {name: height for height, layer in enumerate(layers) for name in layer.split()}
    files = {
        ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    graph = {
        module: {name.removeprefix(f"{package.name}.") for name in imports_of(path) if package.name in name}
        & files.keys() - {module}
        for module, path in files.items()
    }

    def height(module):
        return heights.get(module, heights.get(module.partition(".")[0]))

    assert sum(map(len, graph.values())) > len(files)
    assert [(user, used) for user in graph for used in graph[user] if height(used) > height(user)] == []
    TopologicalSorter(graph).prepare()


def test_flowers_private_names_are_used_in_one_package():
    public = re.compile(r"flwr\.(app|clientapp|serverapp)(\.[A-Z]\w*)?")
    users = {
        path.parent
        for folder in ("ecgfed_core", "plugins")
        for path in (ROOT / folder).rglob("*.py")
        if any(name.startswith("flwr") and not public.fullmatch(name) for name in imports_of(path))
    }
    assert users == {ROOT / "plugins/ecgfed_plugins/shared/flower"}


def taken_from_the_core(folder):
    """Annotations and all, as pairs of a module and a name."""
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((alias.name, "") for alias in node.names if alias.name.startswith("ecgfed_core"))
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("ecgfed_core"):
                yield from ((node.module, alias.name) for alias in node.names)


@pytest.mark.parametrize("folder", ["plugins", "examples"])
def test_plugins_take_only_the_public_api_from_the_core(folder):
    public = {(module, name) for module in PUBLIC for name in import_module(module).__all__}
    taken = set(taken_from_the_core(ROOT / folder))
    assert taken and taken - public == set()


def test_every_public_name_exists():
    assert [
        name for module in map(import_module, PUBLIC) for name in module.__all__ if not hasattr(module, name)
    ] == []


def test_the_core_never_imports_the_bundled_plugins():
    files = list((ROOT / "ecgfed_core").rglob("*.py"))
    assert (
        files and [f for f in files if any(name.startswith("ecgfed_plugins") for name in imports_of(f))] == []
    )


def test_no_plugin_imports_another():
    bundled = Catalog()
    modules = {plugin.__module__ for point in bundled.plugins for plugin in bundled.every(point)}
    for path in (ROOT / "plugins").rglob("*.py"):
        names = set(imports_of(path))
        assert path.name == "hooks.py" or not names & modules, path


def test_validating_a_run_imports_nothing_heavy():
    code = (
        "import sys, ecgfed_core, ecgfed_core.cli\n"
        "for name in ecgfed_core.config.runfile.Registry.load().runs: ecgfed_core.load_config(name)\n"
        "print(*{'torch', 'flwr', 'scipy', 'pandas', 'matplotlib', 'cryptography'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []
