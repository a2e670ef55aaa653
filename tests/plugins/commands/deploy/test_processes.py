"""The three commands as real processes on loopback. `benchmarks.deployment` has the longer cases."""

import csv
import json
import shutil
import signal
import ssl

import httpx
import numpy as np
import psutil
import pytest
import tenseal
import tomli_w

from benchmarks.parties import CLASSES, LEADS, parties
from ecgfed_core import PREDICTIONS, EcgfedError, load_model
from ecgfed_core.contracts import Predictions
from ecgfed_core.federation.messages import Change, unpack
from ecgfed_core.learning.weights import read_weights
from ecgfed_core.observer import Observer
from ecgfed_core.store.finished import reopen_data
from ecgfed_core.store.folder import RunFolder
from ecgfed_plugins.shared.keys.kit import Kit
from tests.card import read_card
from tests.plugins.commands.deploy.visit import approve, write_network
from tests.support import train

pytestmark = pytest.mark.deployment

RUN = {
    "seed": 4,
    "rounds": 40,
    "classes": CLASSES,
    "leads": LEADS,
    "partitioner": "by_site",
    "model": {"name": "compact", "width": 8, "hidden": 16},
    "train": {"learning_rate": 0.003, "precision": "fp32"},
}


def files_of(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def site_folder(kits, site):
    (folder,) = (kits / site / "runs").iterdir()
    return folder


def read_json(path):
    return json.loads(path.read_text())


def test_three_sites_reach_the_simulated_model_through_kills_and_intruders(kits, exports, tmp_path, cli):
    run_file, out = tmp_path / "run.toml", tmp_path / "out"
    run_file.write_text(tomli_w.dumps(RUN | {"dataset": {"name": "folder", "path": "only/at/the/sites"}}))
    roster = Kit.open(kits / "server", of_server=True).roster
    settings = ["--set", "runtime.quorum=3", "--set", 'runtime.sites=["a", "b", "c"]']
    shutil.copytree(kits / "a", tmp_path / "copy")
    with parties(tmp_path) as start:
        server = start("server", "server", kits / "server", run_file, "--out", out, *settings)
        sites = {name: start(name, "site", kits / name, "--data", exports / name) for name in "abc"}

        server.wait_for("Round 3 of")
        sites["b"].stop()
        copy = start("copy", "site", tmp_path / "copy", "--data", exports / "a")
        listening = {
            name: [
                c.laddr for c in psutil.Process(party.process.pid).net_connections() if c.status == "LISTEN"
            ]
            for name, party in (("server", server), ("a", sites["a"]))
        }
        assert listening["a"] == [] and [f"{ip}:{port}" for ip, port in listening["server"]] == [
            roster.server.address
        ]
        tls = ssl.create_default_context(cadata=roster.server.certificate)
        with httpx.Client(verify=tls, trust_env=False) as stranger:
            assert stranger.post(f"https://{roster.server.address}/v1/control/start-run").status_code == 404
        server.wait_for(
            "Refused a request from 127.0.0.1: /v1/control/start-run is not part of the fleet API"
        )
        assert cli("provision", "--out", kits, "--revoke", "d")[0] == 0
        revoked = start("d", "site", kits / "d", "--data", exports / "a")
        assert revoked.wait() == 1 and "unknown or revoked" in revoked.output
        server.wait_for("site 'd' is revoked")
        assert copy.wait() == 1 and "another copy of this kit is running" in copy.output
        server.wait_for("Refused a second copy of a's kit")
        sites["b"].start()
        server.wait_for("Round 20 of")
        assert "another process" not in sites["b"].output
        server.stop()
        assert not (out / "metrics.json").exists()

        server.start()
        assert [party.wait() for party in (server, *sites.values())] == [0] * 4, server.output
    assert "Resuming" in server.output and "Round 19 of" not in server.output
    assert not any("Traceback" in party.output for party in (server, revoked, copy, *sites.values()))

    simulated = train(run_file, {"report": False, "runtime.workers": 1}, data=exports, out=tmp_path / "local")
    for folder in (out, *(site_folder(kits, name) for name in sites)):
        assert (folder / "model.safetensors").read_bytes() == (
            simulated.folder / "model.safetensors"
        ).read_bytes()
        assert (folder / "report.html").exists()
        card = read_card(folder).text
        assert ("Only the sites know" if folder == out else "Kept") in card and "at real sites" in card
    metrics = read_json(out / "metrics.json")
    assert metrics["sites"] == simulated.metrics["sites"] and metrics["test"]["accuracy"] > 0.9
    own = site_folder(kits, "b")
    assert read_json(own / "metrics.json")["test"]["confusion"] == metrics["sites"]["b"]["test"]["confusion"]
    assert not any(b"mrn-" in held or b"resting" in held for held in files_of(out, kits / "server").values())

    cohort, holding = reopen_data(RunFolder(own), load_model(own).config, Observer())
    roles = read_json(kits / "b" / "ledger.json")["roles"]
    assert {roles[f"patient {cohort.record_patients[r]}"] for r in cohort.records[holding.test]} == {"test"}
    assert cli("predict", own, exports / "c" / "RBBB", "--out", tmp_path / "labels.csv")[0] == 0
    code, output = cli("explain", out)
    assert code == 1 and "data is at its sites" in output


def test_four_private_encrypted_sites_finish_without_one_which_can_come_later(kits, tmp_path):
    out = tmp_path / "out"
    table = {
        "rounds": 8,
        "report": False,
        "model": {"name": "spectral_mlp", "hidden": 8},
        "privacy": {"name": "opacus", "epsilon": 3.0},
        "transport": ["tenseal", "rsa4096"],
    }
    (tmp_path / "run.toml").write_text(tomli_w.dumps(table))
    data = ["--data", "simulated", "--set", "dataset.patients=50", "--set", "dataset.seconds=15"]
    with parties(tmp_path) as start:
        server = start("server", "server", kits / "server", tmp_path / "run.toml", "--out", out)
        sites = {s: start(s, "site", kits / s, *data, "--set", f"dataset.seed={ord(s)}") for s in "abcd"}
        # The site that made the key is the one to go.
        sites["a"].wait_for("Round 2 of")
        assert sites["a"].stop(signal.SIGINT) == 130 and "To rejoin" in sites["a"].output
        assert [party.wait() for party in (server, *(sites[s] for s in "bcd"))] == [0] * 4, server.output

        metrics = read_json(out / "metrics.json")
        assert metrics["simulated_data"] and metrics["sites"]["a"]["test"] is None
        with (out / "history.csv").open() as file:
            statuses = [(row["site"], row["status"]) for row in csv.DictReader(file)]
        assert statuses.count(("all", "combined")) == 8 and ("a", "missed") in statuses
        assert statuses.count(("b", "trained")) == 8

        trained = read_weights(load_model(site_folder(kits, "b")).network)
        held = files_of(out, kits / "server")
        assert not tenseal.context_from(held[out / "server" / "keys" / "tenseal.context"]).has_secret_key()
        assert not any(b"PRIVATE KEY" in content for content in files_of(out).values())
        assert not any(trained[:4].tobytes() in content for content in held.values())
        changes = [unpack(content, Change) for path, content in held.items() if path.suffix == ".change"]
        assert changes and all(len(change.payload) > 4 * len(trained) for change in changes)
        with pytest.raises(EcgfedError, match="holds no model"):
            load_model(out)

        again = start("again", "server", kits / "server", out, "--resume")
        assert (sites["a"].start().wait(), again.wait()) == (0, 0), again.output

    metrics = read_json(out / "metrics.json")
    normal = 0
    for site in sites:
        np.testing.assert_array_equal(read_weights(load_model(site_folder(kits, site)).network), trained)
        (charge,) = read_json(kits / site / "ledger.json")["charges"]
        # Site a missed most rounds, but its test patients paid in full.
        assert 0 < metrics["privacy"]["sites"][site]["epsilon"] <= charge["cost"]["epsilon"] == 3.0
        own = Predictions.load(site_folder(kits, site) / "sites" / site / PREDICTIONS)
        normal += sum(np.mean(own.targets[own.patients == one] == 0) for one in set(own.patients))
    test = metrics["test"]
    assert metrics["privacy"]["held_out"] == "noised" and test["unit"] == "patient"
    assert abs(test["per_class"]["N"]["support"] - normal) < 5 * test["noise"]["per_class"]["N"]["support"]


def test_several_labels_and_an_own_network_reach_the_simulated_model(kits, exports, tmp_path, cli):
    table = RUN | {"task": "multilabel", "classes": ["RBBB", "SB"], "rounds": 3, "model": "my_nets.py:Net"}
    (run_file := tmp_path / "run.toml").write_text(tomli_w.dumps(table))
    for name in "ab":
        approve(kits / name, write_network(kits / name))
    write_network(tmp_path)
    settings = ["--out", out := tmp_path / "out", "--set", 'runtime.sites=["a", "b"]']
    with parties(tmp_path) as start:
        started = [
            start("server", "server", kits / "server", run_file, *settings),
            start("a", "site", kits / "a", "--data", exports / "a.csv"),
            start("b", "site", kits / "b", "--data", exports / "b.csv", "--set", 'dataset.unrecorded=["SB"]'),
        ]
        assert all(party.wait() == 0 for party in started), [party.output for party in started]

    changes = {"report": False, "runtime.workers": 1, "dataset.unrecorded": {"b": ["SB"]}}
    simulated = train(run_file, changes, data=exports / "findings.csv", out=tmp_path / "local")
    folders = (out, simulated.folder, site_folder(kits, "a"), site_folder(kits, "b"))
    assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 1
    metrics = read_json(out / "metrics.json")
    assert metrics["sites"] == simulated.metrics["sites"] and (folders[3] / "report.html").exists()
    assert [own["test"]["per_class"]["SB"]["auroc"] is None for own in metrics["sites"].values()] == [
        False,
        True,
    ]

    with (tmp_path / "layers.py").open("a") as neighbour:
        neighbour.write("# edited\n")
    (out / "metrics.json").unlink()
    assert "has changed since the sites began" in cli("server", kits / "server", run_file, *settings)[1]


def test_ctrl_c_at_the_server_leaves_no_process_and_frees_the_port(kits, tmp_path):
    with parties(tmp_path) as start:
        server = start("server", "server", kits / "server", "quickstart")
        server.wait_for("Listening at")
        assert psutil.Process(server.process.pid).children(recursive=True) == []
        assert server.stop(signal.SIGINT) == 130
        assert "repeat the command" in server.output and "Traceback" not in server.output
        server.start().wait_for("Listening at")
    assert len(list((tmp_path / "cwd" / "runs").iterdir())) == 1
