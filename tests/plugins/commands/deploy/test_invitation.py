"""A site trains the very run that would have been simulated."""

import json
import tomllib

import pytest

from ecgfed_core import Catalog, load_config
from ecgfed_core.config.settings import Settings
from ecgfed_plugins.commands.deploy.admission import admit
from ecgfed_plugins.commands.deploy.networks import ApprovedNetworks
from ecgfed_plugins.commands.deploy.policy import Policy, default_policy
from ecgfed_plugins.commands.deploy.protocol import SENT_KEYS, Invitation
from ecgfed_plugins.commands.deploy.remote_run import deployed_config

PRIVATE = {"name": "opacus", "epsilon": 1.0}
RECORDS = {"name": "simulated", "task": "diagnosis"}


def test_every_setting_is_sent_unless_it_is_the_servers_alone():
    servers = {"description", "init_from", "report", "final_model", "tensorboard", "plugin_files"}
    assert Settings.model_fields.keys() - {*SENT_KEYS} == servers


@pytest.mark.parametrize(
    "run",
    [
        {"privacy": PRIVATE},
        {"privacy": PRIVATE, "dataset": RECORDS},
        {"privacy": PRIVATE | {"noise": "shared"}, "task": "multilabel"},
        {"privacy": PRIVATE, "task": "regression", "freeze": True, "average_last": 0.25},
    ],
    ids=["beats", "records", "shared", "frozen"],
)
def test_a_site_gets_the_defaults_of_a_simulation(run, tmp_path):
    catalog, policy = Catalog(), Policy(**tomllib.loads(default_policy()) | {"shared_noise": True})
    invitation = Invitation.to(deployed_config(run, {}, tmp_path, catalog), list("abcde"))
    admitted = admit(invitation, policy, ApprovedNetworks.load({}, tmp_path, catalog), catalog)
    simulated, at_site = (json.loads(Invitation.to(own, []).run) for own in (load_config(run), admitted))
    assert at_site == json.loads(invitation.run)
    # The server cannot see whether records carry annotations of their beats.
    for key in {*SENT_KEYS} - {"dataset", *["segmenter"] * (admitted.shape.unit == "record")}:
        assert at_site[key] == simulated[key], key
