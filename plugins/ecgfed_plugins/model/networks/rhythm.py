"""RR intervals as features that mean the same at any heart rate."""

import torch
from torch import Tensor

TYPICAL_RR = 0.8


def log_ratios(rr: Tensor, rr_means: Tensor | None = None) -> Tensor:
    """Each interval against a typical one, against the other, and against each mean."""
    ratios = [rr / TYPICAL_RR, rr[:, :1] / rr[:, 1:]]
    if rr_means is not None:
        ratios.append((rr[:, :, None] / rr_means[:, None]).flatten(1))
    # A pause gives an interval of any length, and two marks on one sample give none.
    return torch.cat(ratios, 1).nan_to_num(1.0).clamp(0.2, 5.0).log()
