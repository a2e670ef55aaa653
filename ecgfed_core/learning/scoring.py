"""Running a network over held-out examples."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ecgfed_core.data.examples import Examples

BATCH = 64
# A small network spends a small batch's time in Python, so it gets up to this many samples at once.
SMALL_NETWORK, SAMPLES_AT_ONCE = 200_000, 2**17
PADDING = 16


def outputs_of(
    network: nn.Module,
    examples: Examples,
    autocast: AbstractContextManager[Any] | None = None,
    signals_from: Tensor | None = None,
) -> Tensor:
    """Outputs on the CPU. With `signals_from`, each example gets another one's waveform."""

    @torch.no_grad()
    def score(index: Tensor) -> Tensor:
        # In bf16 each new batch size compiles its own kernels, and a hundred sites have a hundred sizes.
        count, index = (
            len(index),
            torch.cat([index, index[:1].repeat(-len(index) % PADDING if autocast else 0)]),
        )
        inputs = examples.inputs(index)
        if signals_from is not None:
            inputs[0] = examples.inputs(signals_from[index])[0]
        outputs: Tensor = network(*inputs)
        return outputs[:count].float()

    network.eval()
    batch = BATCH
    if sum(parameter.numel() for parameter in network.parameters()) < SMALL_NETWORK:
        batch = max(BATCH, SAMPLES_AT_ONCE // examples.values_each)
    threads = torch.get_num_threads()
    if autocast or threads == 1 or examples.labels.is_cuda:
        with autocast or nullcontext():
            return torch.cat([score(index) for index in examples.batches(batch)]).cpu()
    # A batch for each thread. Threads that share each small product wait on each other, and on a busy
    # machine that takes over ten times as long.
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return torch.cat(list(pool.map(score, examples.batches(batch))))
    finally:
        torch.set_num_threads(threads)
