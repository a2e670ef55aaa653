"""What an operator needs to leave a site running: its log, and the manual's systemd unit."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.commands import ECGFED
from ecgfed_core import Catalog
from ecgfed_core.learning.weights import build_network, read_weights
from ecgfed_plugins.commands.deploy import protocol
from tests.plugins.commands.deploy.visit import DP, Visit

MANUAL = Path(__file__).parents[4] / "docs" / "deployment.md"
(UNIT,) = re.findall(r"(?s)```ini\n(.*?)```", MANUAL.read_text())
PROGRAM = "/opt/ecgfed/bin/ecgfed"


@pytest.mark.parametrize(
    ("overrides", "protection"),
    [({}, "without differential privacy"), ({"privacy": DP}, "at epsilon 3 and delta 1e-05 per patient")],
)
def test_the_log_states_the_model_the_protection_and_every_byte_that_left(
    kits, exports, monkeypatch, overrides, protection
):
    monkeypatch.setattr(Catalog, "run_finished", lambda catalog, job: None)
    visit = Visit(kits, exports / "a")
    visit.begin(overrides)
    visit.instruct("train")
    assert f"{visit.bytes_received:,} bytes have left this site so far" in visit.log
    visit.restart()
    visit.instruct("finish", 2)
    visit.send(protocol.LEAVE, protocol.Farewell(), protocol.Consent)
    last, weights = (
        visit.log.splitlines()[-1],
        read_weights(build_network(visit.config.model, visit.config.shape)),
    )
    assert f"In run {visit.run_id}, {visit.bytes_received:,} bytes left this site in all" in last
    assert (
        f"compact, with {len(weights):,} trained weights" in last and protection in last and "rsa4096" in last
    )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_manuals_unit(tmp_path):
    def faults(unit):
        """It only warns of most, so its exit code would not do."""
        (path := tmp_path / "ecgfed-site.service").write_text(unit.replace(PROGRAM, str(ECGFED)))
        done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert faults(UNIT) == (0, "")
    assert "KillSignl" in faults(UNIT.replace("KillSignal", "KillSignl"))[1]


def test_the_units_command_is_one_that_ecgfed_takes(cli):
    (command,) = re.findall(f"ExecStart={PROGRAM} (.*)", UNIT)
    code, output = cli(*command.split())
    assert code == 1 and "/var/lib/ecgfed/kit is not a kit" in output
