from functools import partial
from typing import ClassVar

import pytest
import torch
from torch import nn
from torch.nn import functional

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.contracts import STANDARD_LEADS, Shape
from ecgfed_core.testing import ModelSuite
from ecgfed_plugins.model.resnet1d import Resnet1d

SHAPE = Shape(classes=list("abcdefghi"), leads=list(STANDARD_LEADS), rate=100.0, samples=250)
NORMS = {"batch": nn.BatchNorm1d, "group": partial(nn.GroupNorm, 32)}


class TestResnet1d(ModelSuite):
    plugin = Resnet1d(depth=18, norm="group", fields=["age"])
    task: ClassVar = {"name": "multilabel", "seconds": 2}


class PlainBlock(nn.Module):
    def __init__(self, channels, filters, norm):
        super().__init__()
        stride = filters // channels
        self.path = nn.Sequential(
            *(nn.Conv1d(channels, filters, 3, stride, 1, bias=False), norm(filters), nn.ReLU()),
            *(nn.Conv1d(filters, filters, 3, 1, 1, bias=False), norm(filters)),
        )
        shortcut = (nn.Conv1d(channels, filters, 1, stride, bias=False), norm(filters))
        self.shortcut = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, features):
        return functional.relu(self.path(features) + self.shortcut(features))


def plain_resnet34(norm):
    """Table 1 of He et al., 2016, in PyTorch's own 1-D layers."""
    filters = 3 * [64] + 4 * [128] + 6 * [256] + 3 * [512]
    return nn.Sequential(
        *(nn.Conv1d(12, 64, 7, 2, 3, bias=False), norm(64), nn.ReLU(), nn.MaxPool1d(3, 2, 1)),
        *(PlainBlock(*sizes, norm) for sizes in zip([64, *filters], filters, strict=False)),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(512, 9)),
    )


@pytest.mark.parametrize("norm", NORMS)
@torch.no_grad()
def test_it_is_the_published_resnet34(norm):
    torch.manual_seed(0)
    plain, ours = plain_resnet34(NORMS[norm]), Resnet1d(norm=norm).build(SHAPE)
    for own, other in zip(ours.parameters(), plain.parameters(), strict=True):
        if other.ndim == 1:
            other.uniform_(0.5, 1.5)
        own.copy_((other.mT if other.ndim == 3 else other).reshape(own.shape))
    signal = torch.randn(2, 12, SHAPE.samples)
    torch.testing.assert_close(ours(signal), plain(signal), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("depth", [18, 34])
def test_depth_counts_the_layers_on_the_main_path(depth):
    layers = Resnet1d(depth=depth).build(SHAPE).named_modules()
    assert sum(isinstance(own, nn.Linear) and "downsample" not in name for name, own in layers) == depth


def test_it_drops_batch_norm_under_dp_and_refuses_it_if_asked_for():
    run = {"task": "multilabel", "model": "resnet1d"}
    assert load_config(run).model.norm == "batch"
    assert load_config(run | {"privacy": "opacus"}).model.norm == "group"
    with pytest.raises(EcgfedError, match=r'model\.norm = "group"'):
        load_config(run | {"privacy": "opacus"}, overrides={"model.norm": "batch"})
