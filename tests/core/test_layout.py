import ast
import subprocess
import sys
from pathlib import Path

from ecgfed_core import Catalog

ROOT = Path(__file__).parents[2]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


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
        "for name in ecgfed_core.runfile.Registry.load().runs: ecgfed_core.load_config(name)\n"
        "print(*{'torch', 'flwr', 'scipy', 'pandas', 'matplotlib', 'cryptography'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []
