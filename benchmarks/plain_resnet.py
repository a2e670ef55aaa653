"""ResNet18 in ordinary 2-D layers, on an image one pixel high: the reference for correctness and speed.

Its layers have torchvision's names. Only the first convolution and the classifier differ from ImageNet's.
"""

from collections.abc import Callable

from torch import Tensor, nn

Norm = Callable[[int], nn.Module]


class PlainBlock(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int, norm: Norm) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False), norm(filters)
        self.conv2, self.bn2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False), norm(filters)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(channels, filters, 1, stride, bias=False), norm(filters)
            )

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(inputs)).relu_()))
        outputs += self.downsample(inputs)
        return outputs.relu_()


class PlainResNet(nn.Module):
    def __init__(self, leads: int, classes: int, norm: Norm = nn.BatchNorm2d) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(leads, 64, 3, 1, 1, bias=False), norm(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(PlainBlock(channels, filters, stride, norm), PlainBlock(filters, filters, 1, norm))
            for channels, filters, stride in ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2))
        )
        self.fc = nn.Linear(512, classes)

    def forward(self, signal: Tensor) -> Tensor:
        features = self.maxpool(self.bn1(self.conv1(signal.unsqueeze(2))).relu_())
        logits: Tensor = self.fc(self.layer4(self.layer3(self.layer2(self.layer1(features)))).mean((2, 3)))
        return logits
