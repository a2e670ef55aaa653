import os
import subprocess
import sys
import tomllib

import pytest

from ecgfed_plugins.commands.new_plugin.package import HOOK_POINTS
from tests.support import ONE_THREAD


def test_the_package_of_every_hook_point_passes_its_own_tests(cli, tmp_path):
    folders = [tmp_path / hook for hook in HOOK_POINTS]
    for hook, folder in zip(HOOK_POINTS, folders, strict=True):
        assert cli("new-plugin", hook, f"my_{hook}", "--out", folder)[0] == 0
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        assert (folder / project["entry-points"]["ecgfed"][f"my_{hook}"] / "py.typed").exists()
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join([*map(str, folders), *sys.path])}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *folders]
    tested = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert tested.returncode == 0 and " skipped" not in tested.stdout, tested.stdout


@pytest.mark.parametrize(
    ("hook", "name", "words"),
    [
        ("agregator", "mine", "Did you mean 'aggregator'"),
        ("aggregator", "my-mean", "cannot name a plugin"),
        ("aggregator", "fedavg", "is taken"),
        ("command", "run", "is taken"),
        ("filter", "core", "is taken"),
    ],
)
def test_a_bad_request_writes_nothing(cli, tmp_path, hook, name, words):
    code, output = cli("new-plugin", hook, name, "--out", tmp_path / "new")
    assert code == 1 and words in output and not (tmp_path / "new").exists()


def test_it_overwrites_nothing(cli, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "is in use" in cli("new-plugin", "filter", "mine", "--out", tmp_path)[1]
    assert (tmp_path / "README.md").read_text() == "mine"
