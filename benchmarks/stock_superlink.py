"""A site against Flower's own SuperLink, which holds the server's keys and sends an app bundle."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from benchmarks.namespaces import hosts, on
from benchmarks.parties import parties
from ecgfed_plugins.commands.deploy.provisioning import provision

PROJECT = """
[project]
name = "bundle"
version = "1.0.0"
[tool.flwr.app]
publisher = "operator"
[tool.flwr.app.components]
serverapp = "server:app"
clientapp = "client:app"
"""
SERVER = """
import time
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp
app = ServerApp()
@app.main()
def main(grid, context):
    while not (nodes := grid.get_node_ids()):
        time.sleep(0.5)
    grid.send_and_receive([Message(RecordDict(), node, "train") for node in nodes])
"""


def bundle(folder: Path) -> str:
    roster = provision(folder, "127.0.0.1:8000", ["a"])
    key = serialization.load_pem_public_key(roster.sites["a"].node.encode())
    files = {
        "certificate.pem": roster.server.certificate,
        "a.pub": key.public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        ).decode(),
        "home/config.toml": '[superlink.fed]\naddress = "127.0.0.1:8000"\n'
        f'root-certificates = "{folder / "certificate.pem"}"\n',
        "app/pyproject.toml": PROJECT,
        "app/server.py": SERVER,
        "app/client.py": f"app = open({str(folder / 'it-ran')!r}, 'w')",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"FLWR_HOME": str(folder / "home"), "PATH": path}}
    tls = (
        "--ssl-ca-certfile certificate.pem --ssl-certfile certificate.pem --ssl-keyfile server/keys/node.pem"
    )

    def flwr(command: str) -> subprocess.CompletedProcess:
        return subprocess.run(
            [*on("server"), "flwr", *command.split()], capture_output=True, text=True, **options
        )

    with hosts([]), parties(folder) as start, (folder / "superlink.log").open("w") as log:
        command = [*on("server"), "flower-superlink", "--enable-supernode-auth", *tls.split()]
        superlink = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
        try:
            while flwr("supernode register a.pub fed").returncode:
                assert superlink.poll() is None, (folder / "superlink.log").read_text()
                time.sleep(1)
            site = start("a", "site", folder / "a", "--data", "simulated", prefix=on("server"))
            assert (submitted := flwr("run ./app fed")).returncode == 0, submitted
            site.wait_for("Refused a run that comes with an app bundle")
        finally:
            os.killpg(superlink.pid, signal.SIGKILL)
    assert not (folder / "it-ran").exists()
    return site.output.splitlines()[-1]
