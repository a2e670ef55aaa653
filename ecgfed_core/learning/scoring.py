"""Running a network over held-out beats."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecgfed_core.data.examples import Examples
from ecgfed_core.data.recording import Floats

BATCH = 64
# A small network spends a small batch's time in Python, so it gets up to this many samples at once.
SMALL_NETWORK, SAMPLES_AT_ONCE = 200_000, 2**17
PADDING = 16


def prior_offset(
    class_counts: Sequence[float], correction: float, lifts: Sequence[float] | None = None
) -> Floats:
    """What predictions add to the logits: `lifts`, and a correction for each class that a site trained on."""
    counts = np.asarray(class_counts)
    known = np.where(counts >= 1, counts, max(counts.max(), 1))
    offset: Floats = (-correction * np.log(known / known.max())).astype(np.float32)
    return offset + np.asarray(lifts, np.float32) if lifts else offset


def logits_of(
    network: nn.Module,
    examples: Examples,
    autocast: AbstractContextManager[Any] | None = None,
    signals_from: Tensor | None = None,
) -> Tensor:
    """Logits on the CPU. With `signals_from`, each example gets another one's waveform."""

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
        logits: Tensor = network(*inputs)
        return logits[:count].float()

    network.eval()
    batch = BATCH
    if sum(parameter.numel() for parameter in network.parameters()) < SMALL_NETWORK:
        batch = max(BATCH, SAMPLES_AT_ONCE // examples.samples)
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
