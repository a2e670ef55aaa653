from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ecgfed_core.contracts import FEATURE_MAP, Capability, Explainer, FeatureMap

if TYPE_CHECKING:
    from torch import Tensor, nn


class GradCam(Explainer):
    """A convolution's features, weighted by the gradient of the call."""

    name = "grad_cam"

    def needs(self) -> Mapping[Capability, str]:
        return {FEATURE_MAP: "Use the explainer integrated_gradients."}

    def explain(self, network: nn.Module, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        import numpy as np
        import torch

        from ecgfed_plugins.explainer.evidence import as_weights, log_odds

        signal, *others = inputs
        with torch.enable_grad():
            found: FeatureMap = network.feature_map(signal.detach().requires_grad_(), *others)  # type: ignore[operator]
            (gradient,) = torch.autograd.grad(log_odds(found.logits, targets).sum(), found.features)
        # Each step keeps its own gradient. Averaging them is the same under mean pooling, and wrong for
        # a readout that knows each step's place.
        by_step = (gradient * found.features).sum(-1).clamp(min=0)
        samples, centres = np.arange(signal.shape[2]), found.centres.numpy()
        spread = np.stack([np.interp(samples, centres, row) for row in np.eye(len(centres))])
        heat = by_step @ torch.from_numpy(spread).to(by_step)
        return as_weights((heat if heat.ndim == 3 else heat[:, None]).expand_as(signal))
