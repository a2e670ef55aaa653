"""A server that sends one site whatever it likes."""

import json
import re
import secrets

from benchmarks.parties import CLASSES, LEADS
from ecgfed_core import Catalog, NetworkFile, load_config
from ecgfed_core.federation.link import ClearCodec
from ecgfed_core.federation.messages import Change, Hello, Instruction, Introduction, Report
from ecgfed_core.federation.wire import _request, from_records
from ecgfed_core.learning.weights import build_network, read_weights
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.hospital import Hospital
from ecgfed_plugins.commands.deploy.log import Log
from ecgfed_plugins.commands.deploy.protocol import Consent, Invitation
from ecgfed_plugins.shared.keys.kit import Kit

RUN = {
    "rounds": 1,
    "dataset": {"name": "remote", "labels": CLASSES, "leads": LEADS, "per": "record"},
    "model": {"name": "compact", "width": 4, "hidden": 4},
}
DP = {"name": "opacus", "epsilon": 3.0}

# Each changes RUN to whole records. The last two suit the manifests of `write_findings`.
STRIPS = {"task.examples": "records", "task.seconds": 6.0, "model": "strip_cnn"}
MULTILABEL = {"task": "multilabel", "dataset.labels": ["RBBB", "SB"]} | STRIPS
REGRESSION = {"task": "regression", "dataset.labels": []} | STRIPS
NETWORK = {
    "my_nets.py": """
import torch
from numpy import memmap
from layers import convolution

class Net(torch.nn.Module):
    def __init__(self, shape, width=2):
        super().__init__()
        self.body, self.head = convolution(len(shape.leads), width), torch.nn.Linear(width + 1, shape.outputs)

    def forward(self, signal, age):
        return self.head(torch.cat([self.body(signal).amax(2), age / 100], 1))
""",
    "layers.py": "import torch\ndef convolution(leads, width): return torch.nn.Conv1d(leads, width, 9)\n",
}


def write_network(folder):
    """Gives its hash."""
    for name, text in NETWORK.items():
        (folder / name).write_text(text)
    return NetworkFile.read(folder / "my_nets.py").sha256


def approve(kit, sha256, name="my_nets.py:Net"):
    path = kit / "policy.toml"
    path.write_text(
        re.sub(r"(?m)^\[networks]\n.*\n", f'[networks]\n"{name}" = "{sha256}"\n', path.read_text())
    )


class Visit:
    """Talks to site a as its server. An error reply comes back as its words."""

    def __init__(self, kits, data):
        self.kits, self.data, self.server = kits, data, Kit.open(kits / "server", of_server=True)
        for kit in (self.server, Kit.open(kits / "a", of_server=False)):
            with kit.in_use():
                pass
        self.bytes_received = 0
        self.restart()

    def restart(self, overrides=None):
        kit = Kit.open(self.kits / "a", of_server=False)
        self.site = Hospital(kit, str(self.data), overrides or {}, Catalog(), Log(kit.folder))

    def edit_policy(self, old, new):
        path = self.kits / "a" / "policy.toml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        self.restart()

    def insist_on_privacy(self):
        self.edit_policy('insist_on = ["rsa4096"]', 'insist_on = ["rsa4096", "opacus"]')

    def send(self, kind, content, expected, number=0):
        link = self.server.link(self.run_id)
        message = _request(link.send(content, number, "a"), 1, 2, kind, number)
        reply = self.site.answer(self.run_id, message)
        self.bytes_received += 0 if reply.has_error() else len(from_records(reply))
        return (
            reply.error.reason
            if reply.has_error()
            else link.receive(from_records(reply), expected, number, "a")
        )

    def ask(self, kind, content, expected):
        self.run_id = secrets.token_hex(8)
        return self.send(kind, content, expected)

    def invite(self, overrides=None, smuggled=None, versions=None, sites="abc"):
        self.run_id, self.config = secrets.token_hex(8), load_config(RUN, overrides=overrides)
        invitation = Invitation.to(self.config, list(sites))
        changes = {
            "run": json.dumps(json.loads(invitation.run) | (smuggled or {})),
            "versions": invitation.versions | (versions or {}),
        }
        return self.send(protocol.INVITE, invitation.model_copy(update=changes), Consent)

    def begin(self, overrides=None):
        consent = self.invite(overrides)
        return consent if isinstance(consent, str) else self.send("query", Hello(), Introduction)

    def instruct(self, duty, number=1, tuned=None):
        weights = ClearCodec().encode(read_weights(build_network(self.config.model, self.config.shape)))
        changes = [Change(round=0, payload=weights), *(Change(round=done) for done in range(1, number))]
        counts = [1.0] * len(self.config.task.count_names(self.config.shape))
        return self.send(
            "train", Instruction(duty=duty, changes=changes, class_counts=counts, tuned=tuned), Report, number
        )

    @property
    def ledger(self):
        return json.loads((self.kits / "a" / "ledger.json").read_text())

    @property
    def kept(self):
        """All that the site has written but its log."""
        own = {"keys", "policy.toml", "federation.toml", "log.txt", ".lock"}
        return {path.name for path in (self.kits / "a").iterdir()} - own

    @property
    def log(self):
        return (self.kits / "a" / "log.txt").read_text()
