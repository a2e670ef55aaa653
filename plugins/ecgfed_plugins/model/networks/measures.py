"""Fixed clinical measures of one record, under a head that is small enough to learn through DP's noise."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ecgfed_core.contracts import Measure, Shape
from ecgfed_plugins.model.networks.fields import scaled_fields
from ecgfed_plugins.model.networks.measure_beat import BeatReader
from ecgfed_plugins.model.networks.measure_rhythm import Reading, read_rhythm
from ecgfed_plugins.model.networks.measure_scales import scales_for
from ecgfed_plugins.model.networks.resampling import Resampling
from ecgfed_plugins.model.networks.strip_beats import (
    RATE,
    BeatComparison,
    BeatFinder,
    average_beat,
    cut_windows,
)

FIELD_MEASURES = {"age": Measure("Age", "years"), "sex": Measure("Sex (female 0, male 1)")}
# A field counts about as much as one measure of the signal.
FIELD_HEIGHT = 0.3


class Head(nn.Module):
    def __init__(self, features: int, outputs: int) -> None:
        super().__init__()
        self.classifier = nn.Linear(features, outputs)
        # Next to nothing, since a few noisy steps could not undo a random start.
        nn.init.normal_(self.classifier.weight, std=1e-4)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.classifier(features)
        return outputs


class MeasuresNetwork(nn.Module):
    curves: Tensor
    measure_of_feature: Tensor

    def __init__(self, shape: Shape, fields: Sequence[str]) -> None:
        super().__init__()
        self.fields, self.scales = tuple(fields), list(scales_for(shape.leads))
        self.measures = [scale.measure for scale in self.scales]
        self.measures += [FIELD_MEASURES.get(name.lower(), Measure(name)) for name in fields]
        self.resampling = Resampling(shape.samples, shape.rate, RATE)
        self.finder, self.comparison = BeatFinder(self.resampling.samples), BeatComparison()
        self.reader = BeatReader(shape.leads)
        curves = [(*curve, scale.typical) for scale in self.scales for curve in scale.curves]
        owners = [number for number, scale in enumerate(self.scales) for _ in scale.curves]
        owners += range(len(self.scales), len(self.measures))
        self.register_buffer("curves", torch.tensor(curves).T, persistent=False)
        self.register_buffer("measure_of_feature", torch.tensor(owners), persistent=False)
        self.trained_part = Head(len(owners), shape.outputs)

    def forward(self, signal: Tensor, *fields: Tensor) -> Tensor:
        outputs: Tensor = self.trained_part(self.fixed_features(signal, *fields))
        return outputs

    def fixed_features(self, signal: Tensor, *fields: Tensor) -> Tensor:
        return self._features_of(self._read(signal)[1], fields)

    def readings(self, signal: Tensor, *fields: Tensor) -> Tensor:
        _, (value, weight) = self._read(signal)
        return torch.cat([torch.where(weight > 0, value, torch.nan), *fields], 1)

    def _features_of(self, reading: Reading, fields: Sequence[Tensor]) -> Tensor:
        limit, width, height, typical = self.curves
        value, weight = (own[:, self.measure_of_feature[: len(limit)]] for own in reading)
        steps = ((value - limit) / width).sigmoid() - ((typical - limit) / width).sigmoid()
        of_fields = (FIELD_HEIGHT * field for field in scaled_fields(self.fields, fields))
        return torch.cat([weight * height * steps, *of_fields], 1)

    def _read(self, signal: Tensor) -> tuple[Tensor, Reading]:
        """The average beat, and a column for each scale."""
        # Times and sums over a whole strip need more digits than bf16 has.
        with torch.autocast(signal.device.type, enabled=False):
            signal = self.resampling(signal)
            peaks = self.finder(signal)
            windows = cut_windows(signal, peaks.places)
            likeness = self.comparison(windows, peaks)
            beat = average_beat(windows, likeness.weights)
            found = read_rhythm(peaks, likeness)
            found |= self.reader(beat, (beat.abs().amax(2) > 0).to(beat.dtype), found)
        columns = {key: [own.column for own in self.scales if own.key == key] for key in found}
        keys = dict.fromkeys(scale.key for scale in self.scales)
        return beat, Reading(
            *(torch.cat([found[key][side][:, columns[key]] for key in keys], 1) for side in (0, 1))
        )
