import shutil

import pytest
from cryptography.hazmat.primitives import serialization

from ecgfed_core import Catalog, EcgfedError
from ecgfed_plugins.commands.deploy.remote_run import deployed_config
from ecgfed_plugins.shared.keys.kit import Kit


def private_keys(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.match("keys/*.pem")}


def test_each_party_gets_its_own_keys_and_the_same_roster(cli, tmp_path):
    code, output = cli(
        "provision", "--server", "fl.example.org:8443", "--sites", "a, b", "--out", tmp_path / "f"
    )
    kits = [Kit.open(tmp_path / "f" / party, of_server=party == "server") for party in ("server", "a", "b")]
    assert code == 0 and [kit.party for kit in kits] == ["server", "a", "b"]
    assert all(kit.roster == kits[0].roster for kit in kits) and kits[0].roster.fingerprint in output
    assert len(set(private_keys(tmp_path / "f").values())) == 6
    assert serialization.load_pem_public_key(kits[0].roster.sites["a"].rsa4096.encode()).key_size == 4096
    assert [path for path in (tmp_path / "f").rglob("*") if path.stat().st_mode & 0o077] == []
    assert "PRIVATE" not in (tmp_path / "f" / "federation.toml").read_text()


@pytest.mark.usefixtures("spare_key")
def test_adding_revoking_and_moving_keep_every_key_and_policy(cli, kits):
    (kits / "a" / "policy.toml").write_text("the site's own")
    keys, before = private_keys(kits), Kit.open(kits / "a", of_server=False).roster
    assert cli("provision", "--out", kits, "--sites", "a,e", "--revoke", "b", "--server", "[::1]:9")[0] == 0
    after = Kit.open(kits / "a", of_server=False).roster
    assert list(after.sites) == list("acde") and after.server.address == "[::1]:9"
    assert after.fingerprint != before.fingerprint and after.server.rsa4096 == before.server.rsa4096
    assert keys.items() < private_keys(kits).items()
    assert (kits / "a" / "policy.toml").read_text() == "the site's own"
    code, output = cli("provision", "--out", kits, "--sites", "b")
    assert code == 1 and "holds keys that are not enrolled" in output


@pytest.mark.usefixtures("spare_key")
def test_a_site_can_bring_keys_that_nobody_else_ever_holds(cli, kits, tmp_path):
    assert cli("provision", "--own", "e", "--out", tmp_path / "e")[0] == 0
    for party in ("server", *"abcd"):
        shutil.rmtree(kits / party)
    assert cli("provision", "--out", kits, "--key", tmp_path / "e" / "e.public.toml")[0] == 0
    assert [path.name for path in kits.iterdir()] == ["federation.toml"]
    shutil.copy(kits / "federation.toml", tmp_path / "e")
    assert Kit.open(tmp_path / "e", of_server=False).party == "e"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--sites a", "--server HOST:PORT"),
        ("--server host --sites a", "not HOST:PORT"),
        ("--server https://host:1 --sites a", "not HOST:PORT"),
        ("--server host:99999 --sites a", "not HOST:PORT"),
        ("--server host:1 --sites ../a", "cannot name a site"),
        ("--server host:1 --sites Server", "cannot name a site"),
        ("--server host:1 --sites a,A", "only in their case"),
        ("--server host:1 --key absent.toml", "absent.toml is missing"),
        ("--revoke a", "not enrolled"),
        ("--own a --sites b", "no other option"),
    ],
)
def test_a_bad_request_writes_nothing(cli, tmp_path, arguments, words):
    code, output = cli("provision", "--out", tmp_path / "f", *arguments.split())
    assert code == 1 and words in output and not (tmp_path / "f").exists()


def test_a_wrong_or_unsafe_kit_is_named(cli, kits):
    assert "is not a kit" in cli("server", kits, "quickstart")[1]
    assert "Start it with 'ecgfed site'" in cli("server", kits / "a", "quickstart")[1]
    assert "Start it with 'ecgfed server'" in cli("site", kits / "server", "--data", "simulated")[1]
    assert "neither a dataset nor a path" in cli("site", kits / "a", "--data", "absent")[1]
    assert "a site sets only" in cli("site", kits / "a", "--data", "simulated", "--set", "rounds=1")[1]
    with Kit.open(kits / "a", of_server=False).in_use():
        assert "Another process" in cli("site", kits / "a", "--data", "simulated")[1]
    (kits / "a" / "keys" / "node.pem").chmod(0o644)
    assert "chmod -R go=" in cli("site", kits / "a", "--data", "simulated")[1]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("privacy={name='opacus', repeatable_noise=true}", "repeatable noise"),
        ("transport=tenseal", "must be sealed"),
        ("split.by=beat", 'Set split.by = "patient"'),
        ("dataset={name='mitdb', records=['100']}", "dataset.records chooses records"),
        ("dataset={name='folder', path='absent'}", "must say what it holds"),
        ("dataset.per=patient", '"beat" or "record"'),
        ("label_map={CRBBB='V'}", "start each such site with --map CRBBB=V"),
        ("runtime=local", "use 'ecgfed run'"),
        ("runtime.listen=localhost", "not HOST:PORT"),
        ("runtime.quorum=5", "there are 4 sites"),
        ("runtime.sites=['z']", "'z' is not enrolled"),
    ],
)
def test_the_server_refuses_before_it_listens(cli, kits, tmp_path, setting, words):
    code, output = cli("server", kits / "server", "quickstart", "--set", setting, "--out", tmp_path / "out")
    assert code == 1 and words in output and "Listening" not in output and not (tmp_path / "out").exists()


def test_the_runs_dataset_only_describes_what_sites_must_have(kits):
    def shape(spec, **overrides):
        config = deployed_config(spec, overrides, kits / "server", Catalog())
        return config.shape.classes, config.shape.leads, config.shape.unit, config.segmenter.name

    assert shape({"dataset": "mitdb"}) == (list("NSVFQ"), ["II"], "beat", "annotation")
    assert shape("quickstart", classes=["AF", "Sinus"]) == (["AF", "Sinus"], ["II"], "record", "qrs")
    with pytest.raises(EcgfedError, match=r"split\.folds"):
        shape("brugada")
    assert shape("brugada", **{"split.folds": "none"})[:3] == (
        ["Normal", "Brugada"],
        ["V1", "V2", "V3"],
        "record",
    )


@pytest.mark.parametrize(
    ("spec", "settings", "unit"),
    [
        ("quickstart", {"classes": ["N", "AF"]}, "record"),
        ({"dataset": "mitdb"}, {"classes": ["n", "AF", "Other"]}, "record"),
        ("quickstart", {"classes": ["N", "V"]}, "beat"),
        ("quickstart", {"classes": [*"NSVFQ", "Paced"]}, "beat"),
        ("quickstart", {"classes": ["N", "V"], "dataset.per": "record"}, "record"),
        ({"dataset": {"name": "mitdb", "per": "record"}}, {"classes": ["N", "V"]}, "record"),
        ("quickstart", {"classes": ["N", "LBBB"], "dataset.per": "beat"}, "beat"),
    ],
)
def test_what_the_sites_label_follows_from_all_of_the_classes_or_is_stated(kits, spec, settings, unit):
    config = deployed_config(spec, settings, kits / "server", Catalog())
    assert (config.shape.unit, config.segmenter.name) == (unit, "annotation" if unit == "beat" else "qrs")
    assert deployed_config(config.table(), {}, kits / "server", Catalog()).shape == config.shape


def test_ecgfed_run_points_to_the_server_command(cli):
    code, output = cli("run", "quickstart", "--set", "runtime=network")
    assert code == 1 and "ecgfed server KIT RUN" in output
