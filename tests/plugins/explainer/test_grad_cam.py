import pytest
import torch

from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing import ExplainerSuite
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.explainer.grad_cam import GradCam
from ecgfed_plugins.model.attention_tcn import AttentionTcn
from ecgfed_plugins.model.compact import Compact
from ecgfed_plugins.model.lead_attention import LeadAttention
from ecgfed_plugins.model.resnet18 import Resnet18


class TestOnCompact(ExplainerSuite):
    plugin = GradCam()
    model = Compact()


class TestOnTcn(TestOnCompact):
    model = AttentionTcn(filters=16, kernel=9, blocks=2)


class TestOnLeadAttention(TestOnCompact):
    model = LeadAttention()


def test_agrees_with_captum_on_resnet():
    captum, network = pytest.importorskip("captum.attr"), build_network(Resnet18(), SHAPE).eval()
    (signal,), targets = sample_inputs(["signal"], 3), torch.arange(3)
    features, channels_first = network.feature_map(signal).features.detach().mT, torch.nn.Identity()

    def log_odds(features):
        return network.fc(channels_first(features).mean(2)).softmax(1).logit()

    cam = captum.LayerGradCam(log_odds, channels_first)
    expected = cam.attribute(features.requires_grad_(), targets, relu_attributions=True)[:, 0]
    found = GradCam().explain(network, [signal], targets)[:, 0, ::16]
    some = expected.sum(1) > 0
    assert some.any()
    torch.testing.assert_close(*(part[some] / part[some].sum(1, keepdim=True) for part in (found, expected)))


@pytest.mark.parametrize(
    "model",
    [Compact(), LeadAttention(), Resnet18(), AttentionTcn(kernel=3, blocks=2)],
    ids=lambda model: model.name,
)
def test_a_step_is_centred_on_the_samples_that_it_sees(model):
    shape = SHAPE.model_copy(
        update={"samples": 600, "sizes": SHAPE.sizes | {"template": [len(SHAPE.leads), 600]}}
    )
    network, inputs = build_network(model, shape).eval(), sample_inputs(model.inputs(), 2, shape)
    logits, features, centres = network.feature_map(inputs[0].requires_grad_(), *inputs[1:])
    torch.testing.assert_close(logits, network(*inputs))
    step = len(centres) // 2
    (gradient,) = torch.autograd.grad(features[..., step, :].sum(), inputs[0])
    # Every step of lead_attention also sees the level before the QRS.
    seen = gradient.abs().sum((0, 1))[shape.peak :].nonzero() + shape.peak
    assert (seen.min() + seen.max()) / 2 == pytest.approx(centres[step], abs=1)
