"""Speed and memory of a DP-SGD step on the attention TCN, beside Opacus's hooks on the plain network.

Run `python -m benchmarks.tcn_dp`; it needs Opacus. Opacus has no hook of its own for a weight-normalised
convolution and falls back to functorch, so it is also timed with weight norm removed.
"""

import warnings
from functools import partial

import numpy as np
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
    SAMPLES,
    Contender,
    Step,
    describe,
    option_parser,
    precision,
    race,
    training_step,
)
from ecgfed_core.contracts import LocalTraining, Plan
from ecgfed_core.contracts.task import RecordExamples
from ecgfed_core.data.examples import Examples
from ecgfed_plugins.model.networks.tcn import AttentionTCN
from ecgfed_plugins.privacy.opacus import Opacus

CLIP_NORM, NOISE_MULTIPLIER = 1.0, 1.0


def ecgfed_step(bf16: bool, *, batch: int) -> Step:
    """The plugin's own step. Every beat is sampled, so that the batch has the peer's size."""
    network, everyone = AttentionTCN(LEADS, CLASSES), np.arange(batch)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, fused=True)
    labels = everyone % CLASSES
    plan = Plan(
        labels, everyone, CLASSES, 1, 10**6, batch, 0, everyone, np.eye(CLASSES, dtype=int)[labels], "beat"
    )
    # So loose a budget that the noised size is the true one.
    plugin = Opacus(epsilon=1000, unit="beat", clip=CLIP_NORM, noise_multiplier=NOISE_MULTIPLIER)
    guard = plugin.guard(plan, {})
    signal = np.random.default_rng(0).standard_normal((batch, LEADS, SAMPLES), np.float32)
    examples = Examples(RecordExamples({"signal": signal}, everyone, labels), everyone, ["signal"])
    loss = partial(F.cross_entropy, reduction="none")
    steps = guard.gradients(
        LocalTraining(network, examples, loss, partial(precision, bf16), np.random.default_rng())
    )

    def step(*_: Tensor) -> None:
        next(steps)
        optimizer.step()
        optimizer.zero_grad()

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
        "ecgfed": partial(ecgfed_step, batch=options.batch),
    }
    race([Contender(name, make, bf16) for name, make in makers.items() for bf16 in (False, True)], options)


if __name__ == "__main__":
    main()
