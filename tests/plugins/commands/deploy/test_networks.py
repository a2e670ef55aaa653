"""A user's own network, which a site runs only from files that its operator has approved."""

import json
from pathlib import Path

import pytest

from ecgfed_core import Catalog, EcgfedError, load_model
from ecgfed_plugins.commands.deploy.protocol import Consent, Invitation
from ecgfed_plugins.commands.deploy.remote_run import deployed_config
from tests.plugins.commands.deploy.visit import DP, MULTILABEL, Visit, approve, write_network

RUN = MULTILABEL | {"model": "my_nets.py:Net", "model.width": 3}


@pytest.fixture
def visit(kits, exports):
    """The server has the files in its working folder, and the site in its kit."""
    write_network(Path.cwd())
    approve(kits / "a", write_network(kits / "a"))
    return Visit(kits, exports / "a.csv")


def test_a_site_trains_its_own_copy_and_is_sent_neither_code_nor_path(visit):
    visit.begin(RUN | {"privacy": DP})
    assert visit.instruct("train").update and visit.instruct("finish", 2).test
    sent = Invitation.to(visit.config, ["a"]).run
    assert "convolution" not in sent and json.loads(sent)["model"]["name"] == "my_nets.py:Net"
    folder = visit.kits / "a" / "runs" / visit.run_id
    assert f"{visit.kits / 'a' / 'my_nets.py'}:Net" in (folder / "config.toml").read_text()
    assert load_model(folder).network.body.out_channels == 3


def test_only_the_approved_code_and_name_are_run(visit):
    assert isinstance(visit.invite(RUN), Consent)
    approved = {"name": "my_nets.py:Net", "sha256": visit.config.model.sha256}
    Path("other.py").write_text("open('it-ran', 'w')")
    for change in ({"name": "my_nets.py:memmap"}, {"name": f"{Path.cwd()}/other.py:Net", "sha256": "0"}):
        assert "has not approved" in visit.invite(RUN, {"model": approved | change})
    assert not Path("it-ran").exists()
    with Path("layers.py").open("a") as neighbour:
        neighbour.write("# edited\n")
    refusal = visit.invite(RUN)
    assert f'"my_nets.py:Net" = "{visit.config.model.sha256}"' in refusal and str(visit.kits) not in refusal


def test_a_neighbour_edited_at_the_site_never_runs(visit):
    with (visit.kits / "a" / "layers.py").open("a") as neighbour:
        neighbour.write("open('it-ran', 'w')\n")
    assert isinstance(visit.invite(RUN), Consent)
    with pytest.raises(EcgfedError, match=r"not the code that was approved\. Read .*layers\.py"):
        visit.restart()
    assert not Path("it-ran").exists()
    for name, words in (("absent.py:Net", "no network file"), ("my_nets.py", "a file and a network")):
        approve(visit.kits / "a", "0", name)
        with pytest.raises(EcgfedError, match=rf"policy\.toml: networks: .*{words}"):
            visit.restart()


def test_an_approved_network_gets_no_field_that_the_policy_keeps_back(visit):
    visit.edit_policy('fields = ["age", "sex"]', 'fields = ["sex"]')
    assert "does not let a run use the field age" in visit.invite(RUN)


def test_a_network_passed_from_python_cannot_be_deployed(kits):
    with pytest.raises(EcgfedError, match="sends no code"):
        deployed_config("quickstart", {"model": lambda shape: None}, kits / "server", Catalog())
