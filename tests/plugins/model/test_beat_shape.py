import numpy as np
import onnxruntime
import pytest
import torch

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.contracts import STANDARD_LEADS, Shape
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing import ModelSuite
from ecgfed_plugins.model.beat_shape import BeatShape
from ecgfed_plugins.model.measures import Measures
from tests.plugins.model.test_measures import steady, strip

# Filter widths; level, slope and bend; above and below zero; stretches.
OF_LEAD = (2, 3, 2, 8)
EARLY_ST = 5


class TestContract(ModelSuite):
    plugin, task = BeatShape(focus=["II"], fields=["age"]), "multilabel"


def network_for(model, rate=100):
    shape = Shape(classes=["a", "b"], leads=list(STANDARD_LEADS), rate=rate, samples=10 * rate)
    return build_network(model, shape).eval()


def shape_of(signal, lead, rate=100):
    features = network_for(BeatShape(focus=[lead]), rate).fixed_features(signal)
    return features[0, : np.prod(OF_LEAD)].view(OF_LEAD).numpy()


@pytest.mark.parametrize("millivolts", [0.2, -0.1])
def test_it_reads_a_shifted_st_segment_in_its_own_lead_alone(millivolts):
    plain, shifted = strip(t=0), strip(t=0, st=millivolts)  # In V2.
    above, below = shape_of(shifted, "v2")[0, 0, :, EARLY_ST]
    assert 0.06 * np.sinh(above - below) == pytest.approx(millivolts, abs=0.015)
    assert min(above, below) < 0.05
    np.testing.assert_allclose(shape_of(shifted, "V1")[0, 0], shape_of(plain, "V1")[0, 0], atol=0.3)


def test_neither_the_baseline_nor_the_rate_changes_the_shape():
    usual = shape_of(strip(), "V5")
    np.testing.assert_allclose(shape_of(strip() + 0.5, "V5"), usual, atol=0.05)
    assert np.corrcoef(shape_of(strip(rate=500), "V5", 500).ravel(), usual.ravel())[0, 1] > 0.98


def test_the_measures_of_every_lead_stand_beside_the_shape_of_those_in_focus():
    signal = strip(steady(110), axis=-60)
    measures = network_for(Measures()).fixed_features(signal)
    for focus, leads in ((["V1", "V2"], 2), (None, 12)):
        features = network_for(BeatShape(focus=focus)).fixed_features(signal)
        torch.testing.assert_close(features[:, leads * np.prod(OF_LEAD) :], 2 * measures)


def test_onnxruntime_gives_the_same_outputs():
    """This network holds all of `measures`, so one slow export tests both."""
    network = network_for(BeatShape(focus=["V1", "V3"]))
    torch.nn.init.normal_(network.trained_part.classifier.weight, std=0.3)
    signal = torch.cat([strip(steady(50), axis=-120), strip(steady(130), axis=150, st=0.2), 0 * strip()])
    program = torch.onnx.export(network, (signal,), verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (theirs,) = session.run(None, {"signal": signal.numpy()})
    np.testing.assert_allclose(theirs, network(signal).detach(), atol=1e-3)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"model": "beat_shape"}, r'task\.examples = "records"'),
        ({"extends": "hospitals", "leads": ["II", "V1"]}, "does not read V2, V3.*from II, V1"),
    ],
)
def test_it_refuses_what_it_cannot_read(run, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(run)
