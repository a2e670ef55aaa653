import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecgfed_core import Catalog, EcgfedError, load_config
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.dry_run import dry_run_server, dry_run_site
from ecgfed_plugins.commands.deploy.hospital import Hospital
from ecgfed_plugins.commands.deploy.log import Log
from ecgfed_plugins.commands.deploy.protocol import Consent
from ecgfed_plugins.commands.deploy.surveying import survey_sites
from ecgfed_plugins.shared.flower import superlink, supernode
from ecgfed_plugins.shared.keys.kit import Kit
from tests.plugins.commands.deploy.visit import DP, RUN, Visit

ONLY_A = {"runtime.sites": ["a"]}


def dry_run(visit, overrides=None, fingerprint=None):
    invitation = protocol.Invitation.to(load_config(RUN, overrides=overrides), list("abc"))
    request = protocol.DryRun(
        invitation=invitation, fingerprint=fingerprint or visit.server.roster.fingerprint
    )
    return visit.ask(protocol.DRY_RUN, request, Consent)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(superlink, "HOLD_SECONDS", 0.5)
    monkeypatch.setattr(supernode, "RETRY_SECONDS", 0.05)


def test_it_refuses_what_an_invitation_would_and_keeps_nothing(kits, exports):
    visit = Visit(kits, exports / "a")
    assert dry_run(visit, {"dataset.labels": ["Normal", "RBBB", "AF"]}) == Consent(
        notes=["it has no class AF."]
    )
    for wrong in ({"leads": ["V6"]}, {"privacy": DP | {"epsilon": 9.0}}, {"split.test": 0.5}):
        assert isinstance(refusal := dry_run(visit, wrong), str) and refusal == visit.invite(wrong)
    assert "federation.toml differs" in dry_run(visit, fingerprint="another").notes[0]
    assert not visit.kept


def test_in_a_private_run_only_the_operator_learns_whether_the_data_suits(kits, exports):
    visit = Visit(kits, exports / "a")
    visit.insist_on_privacy()
    assert "insists on 'opacus'" in dry_run(visit, {"leads": ["V6"]}) and "lead V6" not in visit.log
    unsuited = dry_run(visit, {"privacy": DP, "leads": ["V6"]})
    assert "needs lead V6" in visit.site.dry_run_fault and "needs lead V6" in visit.log
    assert dry_run(visit, {"privacy": DP}) == unsuited and visit.site.dry_run_fault is None
    assert not visit.kept and visit.invite({"privacy": DP}) == Consent()


def test_server_and_site_check_each_other(kits, exports, tmp_path):
    with ThreadPoolExecutor() as pool:
        site = pool.submit(dry_run_site, kits / "a", str(exports / "a"), {}, 60)
        dry_run_server(kits / "server", RUN, ONLY_A, 60)
        site.result()
        site = pool.submit(dry_run_site, kits / "a", str(exports / "a"), {}, 60)
        with pytest.raises(EcgfedError, match="a: it has no lead V6"):
            dry_run_server(kits / "server", RUN, ONLY_A | {"leads": ["V6"]}, 60)
        with pytest.raises(EcgfedError, match="run was refused"):
            site.result()
    assert not [*tmp_path.rglob("runs"), *tmp_path.rglob("ledger.json")]


def test_a_site_in_a_dry_run_leaves_any_other_request_for_later(kits, exports):
    with ThreadPoolExecutor() as pool:
        server = pool.submit(survey_sites, kits / "server", ONLY_A, 60)
        dry_run_site(kits / "a", str(exports / "a"), {}, 60)
        assert not server.done() and not (kits / "a" / "ledger.json").exists()
        kit = Kit.open(kits / "a", of_server=False)
        site = Hospital(kit, str(exports / "a"), {}, Catalog(), Log(kit.folder))
        supernode.SuperNode(kit, site.answer, print).serve(server.done)
    assert server.result().sites["a"].total == 50


def test_a_site_names_a_missing_server_and_a_wrong_key(kits, exports, cli):
    command = ("site", kits / "a", "--data", exports / "a", "--dry-run", "--wait", 0)
    code, output = cli(*command)
    assert code == 1 and "No connection to 127.0.0.1" in output and "--proxy" in output
    shutil.copy(kits / "b" / "keys" / "node.pem", kits / "a" / "keys")
    code, output = cli(*command)
    assert code == 1 and "node.pem is not the key" in output
