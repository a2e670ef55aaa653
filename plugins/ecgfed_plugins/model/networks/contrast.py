"""About a thousand weights on what sets a beat apart from its own record."""

import torch
from torch import Tensor, nn

from ecgfed_core.contracts import Shape
from ecgfed_plugins.model.networks.likeness import MEASURES, Likeness
from ecgfed_plugins.model.networks.rhythm import PREMATURITY_FEATURES, prematurity

# In steps of the difference: filters 100 ms long.
KERNEL, STRIDE = 12, 2
# The spread of the log of a random gain on the difference, for each unit of `noise`.
GAIN_SPREAD = 1.25


class ContrastNetwork(nn.Module):
    def __init__(self, shape: Shape, filters: int, hidden: int, noise: float) -> None:
        super().__init__()
        self.noise, self.likeness = noise, Likeness(shape)
        self.filters = nn.Linear(len(shape.leads) * KERNEL, filters, bias=False)
        self.mix = nn.Linear(PREMATURITY_FEATURES + MEASURES + filters, hidden)
        self.classifier = nn.Linear(hidden, len(shape.classes))
        nn.init.normal_(self.filters.weight, std=self.filters.in_features**-0.5)

    def forward(
        self, signal: Tensor, rr: Tensor, rr_means: Tensor, pattern: Tensor, template: Tensor
    ) -> Tensor:
        measures, difference = self.likeness(signal, template)
        patches = difference.unfold(2, KERNEL, STRIDE).transpose(1, 2).flatten(2)
        matches = self.filters(patches).amax(1)
        if self.training:
            matches = matches * (GAIN_SPREAD * self.noise * torch.randn_like(matches[:, :1])).exp()
        features = torch.cat([prematurity(rr, rr_means, pattern), measures, matches.tanh()], 1)
        if self.training:
            features = features + self.noise * torch.randn_like(features)
        logits: Tensor = self.classifier(self.mix(features).relu())
        return logits
