from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import Explainer

if TYPE_CHECKING:
    from torch import Tensor, nn


class IntegratedGradients(Explainer):
    """What each step adds to the call, on the way from a flat line to the signal."""

    name = "integrated_gradients"

    steps: int = Field(32, ge=1, le=1000, description="Gradients taken along the way.")
    noise: float = Field(0.1, ge=0, le=5, description="On the flat line, in mV; drawn anew for each step.")

    def explain(self, network: nn.Module, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        import torch

        from ecgfed_plugins.explainer.evidence import as_weights, flat_line, log_odds, recorded, waveforms

        # The median beat goes flat with the beat: left whole, it would make any flat beat look ectopic.
        places, generator = waveforms(inputs), torch.Generator().manual_seed(0)
        waves = torch.stack([inputs[place] for place in places])
        flat = torch.stack([flat_line(wave) for wave in waves])
        # Noise in a missing lead would be evidence that no patient gave.
        noise, evidence = self.noise * recorded(inputs[0]), torch.zeros_like(inputs[0])
        for step in range(self.steps):
            # From a perfectly flat line, a model that scales beats by their size sees one shape all the way.
            start = flat + noise * torch.randn(waves.shape[2:], generator=generator)
            with torch.enable_grad():
                point = start.lerp(waves, (step + 0.5) / self.steps).requires_grad_()
                moved = dict(enumerate(inputs)) | dict(zip(places, point, strict=True))
                (gradient,) = torch.autograd.grad(log_odds(network(*moved.values()), targets).sum(), point)
            evidence += (gradient * (waves - start)).sum(0)
        return as_weights(evidence)
