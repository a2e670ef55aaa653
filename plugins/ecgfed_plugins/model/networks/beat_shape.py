"""The clinical measures, and fixed filters along the average beat, under one linear layer.

Times are in samples of the beat's window.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ecgfed_core.contracts import Shape
from ecgfed_plugins.model.networks.measures import Head, MeasuresNetwork
from ecgfed_plugins.model.networks.strip_beats import BEFORE, WINDOW

PR_SEGMENT = slice(BEFORE - 11, BEFORE - 6)
FILTER_WIDTHS = (1, 2)
# In millivolts, for level, slope and bend. Responses above them are compressed, so that a small r' or a
# slight tilt of ST counts beside the QRS.
KNEES = (0.06, 0.03, 0.015)
# The middle of each stretch from that of the QRS, and its spread: five over the QRS and J, three over ST-T.
STRETCHES = ((-8, 2), (-4, 2), (0, 2), (4, 2), (8, 2), (13, 3), (20, 4), (30, 5))
# With this, the measures together vary about half as much among patients as three leads' shapes do.
MEASURE_GAIN = 2.0


class BeatShapeNetwork(MeasuresNetwork):
    filters: Tensor
    stretches: Tensor

    def __init__(self, shape: Shape, focus: Sequence[str], fields: Sequence[str]) -> None:
        super().__init__(shape, fields)
        self.focus = [shape.leads.index(lead) for lead in focus]
        clock = torch.arange(WINDOW, dtype=torch.float32)
        filters = []
        for width in FILTER_WIDTHS:
            apart = (clock[:, None] - clock) / width
            bell = (-apart.square() / 2).exp()
            for taps, knee in zip((bell, apart * bell, (1 - apart.square()) * bell), KNEES, strict=True):
                filters.append(taps / taps[:, BEFORE].abs().sum() / knee)
        middles, spreads = torch.tensor(STRETCHES).T
        stretches = (-((clock[:, None] - BEFORE - middles) / spreads).square() / 2).exp()
        self.register_buffer("filters", torch.cat(filters, 1), persistent=False)
        self.register_buffer("stretches", stretches / stretches.sum(0), persistent=False)
        each_lead = 2 * len(filters) * len(STRETCHES)
        self.trained_part = Head(len(focus) * each_lead + len(self.measure_of_feature), shape.outputs)

    def fixed_features(self, signal: Tensor, *fields: Tensor) -> Tensor:
        beat, reading = self._read(signal)
        with torch.autocast(signal.device.type, enabled=False):
            beat = beat[:, self.focus]
            beat = beat - beat[..., PR_SEGMENT].mean(2, keepdim=True)
            responses = (beat @ self.filters).unflatten(2, (-1, WINDOW)).asinh()
            # Each sign apart, or the rise and the fall of a small wave would cancel within a stretch.
            by_stretch = torch.stack([responses, -responses], 3).relu() @ self.stretches
        return torch.cat([by_stretch.flatten(1), MEASURE_GAIN * self._features_of(reading, fields)], 1)
