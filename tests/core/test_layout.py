import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from ecgfed_core import Catalog

ROOT = Path(__file__).parents[2]


# As drawn in docs/architecture.md, from the bottom up. A module imports only from its own layer or below.
CORE_LAYERS = [
    "errors observer seeds storage data.recording data.leads",
    "contracts hookspecs combinations config",
    "data metrics predictions",
    "plugin_files catalog validation tables runfile runfolder",
    "learning",
    "federation",
    "results revisit console api",
    "cli testing __init__",
]
PLUGIN_LAYERS = [
    "dataset filter segmenter partitioner model loss privacy aggregator transport explainer",
    "deployment inference report scaffold viewer",
    "runtime explanation",
    "experiments",
    "command",
    "hooks __init__",
]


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


def test_flowers_private_names_are_used_in_few_files():
    public = re.compile(r"flwr\.(app|clientapp|serverapp)(\.[A-Z]\w*)?")
    users = {
        path.name
        for folder in ("ecgfed_core", "plugins")
        for path in (ROOT / folder).rglob("*.py")
        if any(name.startswith("flwr") and not public.fullmatch(name) for name in imports_of(path))
    }
    assert users == {"wire.py", "superlink.py", "gate.py", "supernode.py"}


def test_the_core_never_imports_the_bundled_plugins():
    files = list((ROOT / "ecgfed_core").rglob("*.py"))
    assert (
        files and [f for f in files if any(name.startswith("ecgfed_plugins") for name in imports_of(f))] == []
    )


def test_no_plugin_imports_another_or_a_private_name():
    bundled = Catalog()
    modules = {plugin.__module__ for point in bundled.plugins for plugin in bundled.every(point)}
    for path in (ROOT / "plugins").rglob("*.py"):
        names = set(imports_of(path))
        assert path.name == "hooks.py" or not names & modules, path
        assert not any(name.startswith("ecgfed_core") and "._" in name for name in names), path


def test_validating_a_run_imports_nothing_heavy():
    code = (
        "import sys, ecgfed_core, ecgfed_core.cli\n"
        "for name in ecgfed_core.config.runfile.Registry.load().runs: ecgfed_core.load_config(name)\n"
        "print(*{'torch', 'flwr', 'scipy', 'pandas', 'matplotlib', 'cryptography'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []
