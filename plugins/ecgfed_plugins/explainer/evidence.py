"""What the gradient explainers share: the score that they explain, and how evidence becomes weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Fewer zeros than this at the end of a signal may be chance.
SHORTEST_PADDING = 10


def log_odds(logits: Tensor, targets: Tensor) -> Tensor:
    """Of each target against the other classes. A logit alone could rise with all its rivals."""
    chosen = targets[:, None]
    return logits.gather(1, chosen)[:, 0] - logits.scatter(1, chosen, -torch.inf).logsumexp(1)


def as_weights(evidence: Tensor) -> Tensor:
    """The evidence for the target, as shares of each example's total; even where there is none."""
    positive = evidence.detach().clamp(min=0)
    total = positive.sum((1, 2), keepdim=True)
    return torch.where(total == 0, 1 / positive.shape[1:].numel(), positive / total)


def waveforms(inputs: Sequence[Tensor]) -> list[int]:
    """Where the signal is among a network's inputs, and the record's median beat if it takes that."""
    return [place for place, part in enumerate(inputs) if part.shape == inputs[0].shape]


def recorded(waveform: Tensor) -> Tensor:
    """False in the zeros that stand for a missing lead, or that pad a short record."""
    signal = waveform != 0
    before_end = signal.any(1, keepdim=True).flip(2).cumsum(2).flip(2) > 0
    unpadded = (~before_end).sum(2, keepdim=True) < SHORTEST_PADDING
    return signal.any(2, keepdim=True) & (before_end | unpadded)


def flat_line(waveform: Tensor) -> Tensor:
    """Each lead at its median, which is near the isoelectric level."""
    return waveform.median(2, keepdim=True).values * recorded(waveform)
