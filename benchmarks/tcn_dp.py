"""Speed and memory of a DP-SGD step on the attention TCN, beside Opacus's hooks on the plain network.

Run `python -m benchmarks.tcn_dp`; it needs Opacus. Opacus has no hook of its own for a weight-normalised
convolution and falls back to functorch, so it is also timed with weight norm removed.
"""

import warnings
from functools import partial

import torch
import torch.nn.functional as F
from opacus import GradSampleModule  # type: ignore[import-untyped]
from opacus.optimizers import DPOptimizer  # type: ignore[import-untyped]
from torch import Tensor
from torch.nn.utils import parametrize

from benchmarks.plain_tcn import PlainTCN
from benchmarks.tcn import (
    CLASSES,
    LEADS,
    LEARNING_RATE,
    Contender,
    Step,
    describe,
    option_parser,
    precision,
    race,
    training_step,
)
from ecgfed_plugins.model.networks.tcn import AttentionTCN

CLIP_NORM, NOISE_MULTIPLIER = 1.0, 1.0


def set_private_gradients(network: AttentionTCN, signal: Tensor, labels: Tensor, bf16: bool) -> None:
    """Set `.grad` to the noised mean of the examples' clipped gradients."""
    totals = [torch.randn_like(weight).mul_(NOISE_MULTIPLIER * CLIP_NORM) for weight in network.parameters()]
    at_once = network.examples_at_once
    for inputs, targets in zip(signal.split(at_once), labels.split(at_once), strict=True):
        with precision(bf16):
            rows = network.example_gradients(
                [inputs], partial(F.cross_entropy, target=targets, reduction="none")
            )
        norms = torch.stack([row.flatten(1).float().norm(dim=1) for row in rows]).norm(dim=0)
        factors = CLIP_NORM / norms.clamp(min=CLIP_NORM)
        for total in reversed(totals):
            total.view(-1).addmv_(rows.pop().flatten(1).float().T, factors)
    for weight, total in zip(network.parameters(), totals, strict=True):
        weight.grad = total.div_(len(signal))


def ecgfed_step(bf16: bool) -> Step:
    network = AttentionTCN(LEADS, CLASSES)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)

    def step(signal: Tensor, labels: Tensor) -> None:
        set_private_gradients(network, signal, labels, bf16)
        optimizer.step()

    return step


def opacus_step(bf16: bool, *, batch: int, weight_norm: bool) -> Step:
    warnings.filterwarnings("ignore", "Full backward hook is firing")
    network = PlainTCN(LEADS, CLASSES)
    for layer in list(network.modules()):
        if not weight_norm and parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")
    optimizer = DPOptimizer(
        torch.optim.Adam(network.parameters(), LEARNING_RATE),
        noise_multiplier=NOISE_MULTIPLIER,
        max_grad_norm=CLIP_NORM,
        expected_batch_size=batch,
    )
    return training_step(GradSampleModule(network), optimizer, bf16)


def main() -> None:
    options = option_parser(__doc__).parse_args()
    print(describe(options))
    makers = {
        "Opacus": partial(opacus_step, batch=options.batch, weight_norm=True),
        "Opacus without weight norm": partial(opacus_step, batch=options.batch, weight_norm=False),
        "ecgfed": partial(ecgfed_step),
    }
    race([Contender(name, make, bf16) for name, make in makers.items() for bf16 in (False, True)], options)


if __name__ == "__main__":
    main()
