"""A ResNet along time, on (batch, time, channels).

On an image one pixel high, only the middle row of a 2-D kernel ever meets the signal. This network holds
those rows alone, and is the same function. Its layers have torchvision's names.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ecgfed_core.contracts import FeatureMap
from ecgfed_plugins.model.networks.patches import PatchConvolution

STAGES = ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2))
GROUPS = 32
# The pooling and three stages each halve the steps.
STRIDE = 16


def _as_image(features: Tensor) -> Tensor:
    """A channels-last view, for PyTorch's 2-D kernels."""
    return features.unsqueeze(1).permute(0, 3, 1, 2)


def _from_image(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(1)


class Convolution(PatchConvolution):
    """Runs as a product where that is faster, in bf16 on a CPU, or where DP-SGD must see one."""

    always_product = False

    def forward(self, inputs: Tensor) -> Tensor:
        if self.always_product or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        kernel = self.linear.weight.unflatten(1, (1, self.taps, -1)).permute(0, 3, 1, 2)
        return _from_image(
            functional.conv2d(_as_image(inputs), kernel, None, (1, self.stride), (0, self.taps // 2))
        )


class BatchNorm(nn.BatchNorm2d):
    def forward(self, features: Tensor) -> Tensor:
        return _from_image(super().forward(_as_image(features)))


class GroupNorm(nn.Module):
    """Its scale and shift are linear layers of a constant, which DP-SGD clips the quick way."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Linear(1, channels, bias=False), nn.Linear(1, channels, bias=False)
        nn.init.ones_(self.scale.weight)
        nn.init.zeros_(self.shift.weight)

    def forward(self, features: Tensor) -> Tensor:
        ones = features.new_ones(features.shape[0], 1, 1)
        # The channels-last kernel is so slow in bf16 that two copies cost less.
        normal = (
            functional.group_norm(features.transpose(1, 2).contiguous(), GROUPS).transpose(1, 2).contiguous()
        )
        scaled: Tensor = normal * self.scale(ones) + self.shift(ones)
        return scaled


class Block(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int, norm: type[BatchNorm | GroupNorm]) -> None:
        super().__init__()
        self.conv1, self.bn1 = Convolution(channels, filters, 3, stride), norm(filters)
        self.conv2, self.bn2 = Convolution(filters, filters, 3), norm(filters)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(Convolution(channels, filters, 1, stride), norm(filters))

    def forward(self, inputs: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(inputs)).relu()))
        return functional.relu(residual + self.downsample(inputs))


class ResNet(nn.Module):
    """`blocks` counts each stage's, and `stem` is the first convolution's taps and stride."""

    def __init__(
        self,
        leads: int,
        classes: int,
        group_norm: bool = False,
        blocks: tuple[int, ...] = (2, 2, 2, 2),
        stem: tuple[int, int] = (3, 1),
    ) -> None:
        super().__init__()
        norm = GroupNorm if group_norm else BatchNorm
        self.conv1, self.bn1 = Convolution(leads, STAGES[0][0], *stem), norm(STAGES[0][0])
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(
                Block(channels, filters, stride, norm),
                *(Block(filters, filters, 1, norm) for _ in range(count - 1)),
            )
            for (channels, filters, stride), count in zip(STAGES, blocks, strict=True)
        )
        self.fc = nn.Linear(STAGES[-1][1], classes)
        for layer in self.modules():
            if isinstance(layer, Convolution):
                layer.always_product = group_norm
                # He's scale for the square kernel, so that a learning rate means what it does in 2-D.
                nn.init.normal_(layer.linear.weight, std=(2 / layer.linear.out_features) ** 0.5 / layer.taps)

    def forward(self, signal: Tensor, *fields: Tensor) -> Tensor:
        return self.feature_map(signal, *fields).logits

    def feature_map(self, signal: Tensor, *fields: Tensor) -> FeatureMap:
        features = self.bn1(self.conv1(signal.transpose(1, 2)))
        # Pooling commutes with ReLU, and halves its work.
        features = _from_image(functional.max_pool2d(_as_image(features), (1, 3), (1, 2), (0, 1))).relu()
        features = self.layer4(self.layer3(self.layer2(self.layer1(features))))
        centres = STRIDE * self.conv1.stride * torch.arange(features.shape[1])
        return FeatureMap(self.classify(features.mean(1), *fields), features, centres)

    def classify(self, pooled: Tensor, *fields: Tensor) -> Tensor:
        logits: Tensor = self.fc(pooled)
        return logits
