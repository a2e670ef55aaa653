"""What the gradient explainers share: the score that they explain, and how evidence becomes weights."""

from collections.abc import Sequence

import torch
from torch import Tensor


def log_odds(logits: Tensor, targets: Tensor) -> Tensor:
    """Of each target against the other classes. A logit alone could rise with all its rivals."""
    chosen = targets[:, None]
    return logits.gather(1, chosen)[:, 0] - logits.scatter(1, chosen, -torch.inf).logsumexp(1)


def as_weights(evidence: Tensor) -> Tensor:
    """The evidence for the target, as shares of each beat's total; even where there is none."""
    positive = evidence.detach().clamp(min=0)
    total = positive.sum((1, 2), keepdim=True)
    return torch.where(total > 0, positive / total, 1 / positive.shape[1:].numel())


def waveforms(inputs: Sequence[Tensor]) -> list[int]:
    """Where the beat is among a network's inputs, and the record's median beat if it takes that."""
    return [place for place, part in enumerate(inputs) if part.shape == inputs[0].shape]


def flat_line(waveform: Tensor) -> Tensor:
    """Each lead at its median, which is near the isoelectric level."""
    return waveform.median(2, keepdim=True).values.expand_as(waveform)
