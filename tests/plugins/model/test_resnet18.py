import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from benchmarks.plain_resnet import PlainResNet
from ecgfed_core import EcgfedError, load_config
from ecgfed_core.contracts import Shape
from ecgfed_core.data.leads import STANDARD_LEADS
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing import ModelSuite
from ecgfed_plugins.model.networks.resnet_weights import copy_from_2d
from ecgfed_plugins.model.resnet18 import Resnet18

SHAPE = Shape(classes=["a", "b", "c"], leads=list(STANDARD_LEADS), rate=360.0, samples=288, peak=144)
PLAIN_NORMS = {"batch": nn.BatchNorm2d, "group": partial(nn.GroupNorm, 32)}


class TestWithBatchNorm(ModelSuite):
    plugin = Resnet18()


class TestWithGroupNorm(ModelSuite):
    plugin = Resnet18(norm="group")


def twins(norm):
    """The plain network with random norms, and ours with its weights, in double precision."""
    torch.manual_seed(0)
    plain, ours = PlainResNet(12, 3, PLAIN_NORMS[norm]).double(), Resnet18(norm=norm).build(SHAPE).double()
    for tensor in plain.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    copy_from_2d(ours, plain.state_dict())
    ours.conv1.kernel().data.copy_(plain.conv1.weight[:, :, 1])
    ours.fc.load_state_dict(plain.fc.state_dict())
    return plain, ours


# Autocast leaves doubles alone, so it selects the matrix products without rounding them.
@pytest.mark.parametrize(
    ("norm", "autocast", "samples"),
    [("batch", False, 288), ("batch", True, 288), ("group", False, 288), ("batch", True, 77)],
)
def test_outputs_and_gradients_equal_the_2d_networks(norm, autocast, samples):
    (plain, ours), signal = twins(norm), torch.randn(2, 12, samples, dtype=torch.float64)
    with torch.autocast("cpu", enabled=autocast):
        logits = ours(signal)
    torch.testing.assert_close(logits, expected := plain(signal))
    (logits.square().sum() + expected.square().sum()).backward()
    for own, other in zip(ours.parameters(), plain.parameters(), strict=True):
        middle = other.grad[:, :, other.shape[2] // 2].mT if other.ndim == 4 else other.grad
        torch.testing.assert_close(own.grad.flatten(), middle.flatten())
    torch.testing.assert_close(ours.eval()(signal), plain.eval()(signal))


def test_the_plain_network_has_resnet18s_size():
    imagenet, first, classifier = 11_689_512, 64 * 3 * 7 * 7, 513 * 1000
    size = sum(parameter.numel() for parameter in PlainResNet(12, 3).parameters())
    assert size == imagenet - first - classifier + 64 * 12 * 3 * 3 + 513 * 3


def test_the_norm_follows_the_privacy_setting():
    assert load_config({"model": "resnet18"}).model.norm == "batch"
    assert load_config({"model": "resnet18", "privacy": "opacus"}).model.norm == "group"
    with pytest.raises(EcgfedError, match=r'model\.norm = "group"'):
        load_config({"model": {"name": "resnet18", "norm": "batch"}, "privacy": "opacus"})


@pytest.fixture(scope="module")
def image_weights(tmp_path_factory):
    """A file laid out as ImageNet's, and what it holds."""
    plain, path = PlainResNet(3, 1000), tmp_path_factory.mktemp("weights") / "model.safetensors"
    plain.conv1 = nn.Conv2d(3, 64, 7, bias=False)
    state = {name: torch.rand(tensor.shape).half() for name, tensor in plain.state_dict().items()}
    save_file(state, path)
    return path, state


def use_hub(monkeypatch, download):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "0")
    monkeypatch.setitem(
        sys.modules, "huggingface_hub", download and SimpleNamespace(hf_hub_download=download)
    )


@pytest.mark.parametrize("source", ["file", "hub"])
def test_initialise_alone_loads_all_but_the_first_and_last_layers(image_weights, monkeypatch, source):
    path, state = image_weights
    use_hub(monkeypatch, (lambda *_, **__: path) if source == "hub" else None)
    model = Resnet18(pretrained=True, weights=str(path) if source == "file" else None)
    network, fresh = build_network(model, SHAPE), build_network(Resnet18(), SHAPE)
    assert torch.equal(network.layer4[1].conv2.kernel(), fresh.layer4[1].conv2.kernel())
    model.initialise(network)
    assert torch.equal(network.layer4[1].conv2.kernel(), state["layer4.1.conv2.weight"][:, :, 1].float())
    assert torch.equal(network.bn1.running_var, state["bn1.running_var"].float())
    assert torch.equal(network.conv1.kernel(), fresh.conv1.kernel())
    assert torch.equal(network.fc.weight, fresh.fc.weight)


def test_a_missing_hub_or_network_matters_only_when_pretrained(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    for download, message in (
        (None, "pip install huggingface_hub"),
        (offline, r"Could not download.*model\.weights"),
    ):
        use_hub(monkeypatch, download)
        Resnet18().initialise(nn.Identity())
        with pytest.raises(EcgfedError, match=message):
            Resnet18(pretrained=True).initialise(nn.Identity())


def test_a_file_of_anything_else_is_refused(tmp_path):
    save_file({"bn1.weight": torch.ones(1)}, tmp_path / "other")
    (tmp_path / "text").write_text("weights")
    network = Resnet18().build(SHAPE)
    for name in ("other", "text", "absent"):
        with pytest.raises(EcgfedError, match=f"{name} cannot be loaded"):
            Resnet18(weights=str(tmp_path / name)).initialise(network)
