"""Training speed of the 1-D ResNet18 beside the plain 2-D network, on twelve leads of 288 samples.

Run `python -m benchmarks.resnet`. The contenders race as in `benchmarks.tcn`.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

from benchmarks.plain_resnet import PlainResNet
from benchmarks.tcn import Contender, Step, describe, option_parser, race, training_step
from ecgfed_plugins.model.networks.resnet import ResNet

LEADS, SAMPLES, CLASSES = 12, 288, 3
LEARNING_RATE, MOMENTUM = 0.001, 0.9


@cache
def _beats(batch: int) -> tuple[Tensor, Tensor]:
    return torch.randn(batch, LEADS, SAMPLES), torch.randint(CLASSES, (batch,))


def sgd_step(build: Callable[[int, int], nn.Module], bf16: bool) -> Step:
    network = build(LEADS, CLASSES)
    optimizer = torch.optim.SGD(network.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    step = training_step(network, optimizer, bf16)
    # The race draws beats of the TCN's shape, so only their number is taken.
    return lambda _, labels: step(*_beats(len(labels)))


def main() -> None:
    options = option_parser(__doc__).parse_args()
    print(describe(options))
    networks = {"plain 2-D": PlainResNet, "ecgfed": ResNet}
    race(
        [
            Contender(name, partial(sgd_step, build), bf16)
            for name, build in networks.items()
            for bf16 in (False, True)
        ],
        options,
    )


if __name__ == "__main__":
    main()
