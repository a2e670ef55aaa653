"""No override switches a safety check off."""

import pytest

from ecgfed_core import Catalog, EcgfedError, load_config
from ecgfed_core.contracts import Privacy, Promise, Transport
from ecgfed_plugins.aggregator.median import Median
from ecgfed_plugins.filter.wavelet import Wavelet
from ecgfed_plugins.model.contrast import Contrast
from ecgfed_plugins.model.resnet18 import Resnet18
from ecgfed_plugins.privacy.opacus import Opacus
from ecgfed_plugins.transport.tenseal import Tenseal
from tests.support import hooks_for

PER_BEAT = {"model": "spectral_mlp", "split": {"by": "beat"}, "privacy": {"name": "opacus", "unit": "beat"}}


def silenced(parent):
    class Silent(parent):
        name = "silent"

        def needs(self):
            return {}

        def rules_out(self):
            return ()

        def problems(self, config):
            return ()

    return Silent


class Promising(Privacy):
    name = "silent"

    def promise(self):
        return Promise(epsilon=1.0, delta=1e-5, unit="beat", guaranteed=True)

    def guard(self, plan, ledger):
        raise NotImplementedError


class Encoding(Transport):
    name = "silent"

    def codec(self, party, keys):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("plugin", "run", "message"),
    [
        (silenced(Contrast), PER_BEAT | {"model": "silent"}, "model 'silent' needs .* whole record"),
        (silenced(Wavelet), PER_BEAT | {"filter": "silent"}, "filter 'silent' needs .* whole record"),
        (silenced(Resnet18), PER_BEAT | {"model": {"name": "silent", "norm": "batch"}}, "BatchNorm"),
        (silenced(Median), {"aggregator": "silent", "transport": "tenseal"}, "the server can read"),
        (silenced(Tenseal), {"aggregator": "median", "transport": "silent"}, "the server can read"),
        (silenced(Tenseal), {"transport": "silent", "partitioner": {"sites": 2}}, "fewer than 3 sites"),
        (silenced(Opacus), {"privacy": "silent", "split": {"by": "beat"}}, "cannot protect patients"),
        (Encoding, {"aggregator": "median", "transport": "silent"}, "the server can read"),
        (Encoding, {"transport": ["rsa4096", "silent"]}, "must come before"),
        (Promising, {"privacy": "silent", "model": "contrast", "split": {"by": "beat"}}, "whole record"),
    ],
)
def test_the_run_is_refused_all_the_same(plugin, run, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(run, catalog=Catalog(hooks_for(plugin)))
