from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import Field

from ecgfed_core.contracts import Explainer
from ecgfed_plugins.task.cutting import BEATS

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ecgfed_core import RunConfig

# A few examples spend their time in Python, so their steps share a batch of up to so many rows and samples.
ROWS_AT_ONCE, SAMPLES_AT_ONCE = 64, 64_000
# A network that finds beats finds false ones in noise, and they would be drawn as evidence.
FOR_WHOLE_RECORDS = {"steps": 8, "noise": 0.0}


class IntegratedGradients(Explainer):
    """What each step adds to the call, on the way from a flat line to the signal."""

    name = "integrated_gradients"

    steps: int = Field(32, ge=1, le=1000, description="Gradients taken along the way; 8 for whole records.")
    noise: float = Field(0.1, ge=0, le=5, description="On the flat line, in mV; 0 for whole records.")

    def settled(self, config: RunConfig) -> Self:
        if BEATS in config.task.offers():
            return self
        unset = {key: value for key, value in FOR_WHOLE_RECORDS.items() if key not in self.model_fields_set}
        return self.model_copy(update=unset)

    def explain(self, network: nn.Module, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        import torch

        from ecgfed_plugins.explainer.evidence import as_weights, flat_line, log_odds, recorded, waveforms

        # The median beat goes flat with the beat: left whole, it would make any flat beat look ectopic.
        places, generator = waveforms(inputs), torch.Generator().manual_seed(0)
        waves = torch.stack([inputs[place] for place in places])
        flat = torch.stack([flat_line(wave) for wave in waves])
        # Noise in a missing lead would be evidence that no patient gave.
        noise, evidence = self.noise * recorded(inputs[0]), torch.zeros_like(inputs[0])
        rows = min(ROWS_AT_ONCE, SAMPLES_AT_ONCE // waves.shape[3])
        for steps in torch.arange(self.steps).split(max(1, rows // max(1, len(targets)))):
            # From a perfectly flat line, a model that scales beats by their size sees one shape all the way.
            draws = torch.stack([torch.randn(waves.shape[2:], generator=generator) for _ in steps])
            # (waveforms, steps, batch, leads, samples)
            way = (waves - flat)[:, None] - noise * draws[:, None]
            left = 1 - (steps + 0.5) / self.steps
            with torch.enable_grad():
                points = (waves[:, None] - left[:, None, None, None] * way).requires_grad_()
                moved = [
                    points[places.index(place)].flatten(0, 1)
                    if place in places
                    else torch.cat([part] * len(steps))
                    for place, part in enumerate(inputs)
                ]
                score = log_odds(network(*moved), targets.repeat(len(steps))).sum()
                (gradient,) = torch.autograd.grad(score, points)
            evidence += (gradient * way).sum((0, 1))
        return as_weights(evidence)
