import shutil

import pytest

from benchmarks.parties import free_port, write_findings, write_hospitals
from ecgfed_plugins.commands.deploy.provisioning import provision
from ecgfed_plugins.dataset.formats import text
from ecgfed_plugins.shared.keys.rsa_envelope import PRIVATE_KEY, new_private_key


@pytest.fixture(autouse=True)
def _shapes_found_once(monkeypatch, known={}):  # noqa: B006
    """Sites here start again and again on the same text files, whose shape is slow to find."""

    def remembered(path, find=text.find_shape):
        if (content := hash(path.read_bytes())) not in known:
            known[content] = find(path)
        return known[content]

    monkeypatch.setattr(text, "find_shape", remembered)


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    write_hospitals(folder, "abc", 50)
    write_findings(folder, "ab", without_sb="b")
    return folder


@pytest.fixture(scope="session")
def _provisioned(tmp_path_factory):
    provision(folder := tmp_path_factory.mktemp("kits"), "127.0.0.1:1", list("abcd"))
    return folder


@pytest.fixture
def kits(_provisioned, tmp_path):
    """Unused kits of a server on a free port, and of sites a to d."""
    shutil.copytree(_provisioned, folder := tmp_path / "kits")
    provision(folder, f"127.0.0.1:{free_port()}")
    return folder


@pytest.fixture
def spare_key(kits):
    """The tests' RSA keys come round in a cycle. Go past those of `kits`, so that a new site's is its own."""
    last = (kits / "d" / "keys" / PRIVATE_KEY).read_bytes()
    assert any(new_private_key() == last for _ in range(16))
