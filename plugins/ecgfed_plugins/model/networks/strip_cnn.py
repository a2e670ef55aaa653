"""Reads a strip as a cardiologist does: the form of its average beat, its rhythm, and any odd beat.

Lining the beats up first spares the network from learning to, so it needs few records and little time.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ecgfed_core.contracts import FeatureMap, Shape
from ecgfed_plugins.model.networks.fields import scaled_fields
from ecgfed_plugins.model.networks.masked import mean
from ecgfed_plugins.model.networks.patches import PatchConvolution
from ecgfed_plugins.model.networks.resampling import Resampling
from ecgfed_plugins.model.networks.strip_augmentation import vary_beat, vary_strip, vary_weights
from ecgfed_plugins.model.networks.strip_beats import (
    BEFORE,
    RATE,
    WINDOW,
    BeatComparison,
    BeatFinder,
    Peaks,
    average_beat,
    cut_windows,
)
from ecgfed_plugins.model.networks.strip_leads import QRS_MEASURES, T_MEASURES, activity, lead_measures
from ecgfed_plugins.model.networks.strip_rhythm import (
    BEAT_MEASURES,
    STRIP_MEASURES,
    rhythm_measures,
    usual_interval,
)

# Each convolution halves the steps.
TAPS = (7, 5, 5)
STRIDE = 2 ** len(TAPS)
PHASES = WINDOW // STRIDE
# Where in the beat an explanation shows what was measured of the QRS, and of the T wave.
QRS_PHASE, T_PHASE = BEFORE // STRIDE, (BEFORE + 24) // STRIDE
# The activity about the QRS goes straight to the last layers too, where it tells the QRS's width.
ABOUT_QRS = range(BEFORE - 12, BEFORE + 16, 2)
FORM_UNITS, RHYTHM_UNITS, BEAT_UNITS, HIDDEN_UNITS = 64, 48, 32, 128
# The beat is read twice, levelling off at these millivolts: once for P and T, and once for the QRS.
FINE_MV, COARSE_MV = 0.2, 1.4


class Encoding(NamedTuple):
    form: Tensor  # (batch, PHASES, width), along the average beat
    beats: Tensor  # (batch, slots, BEAT_UNITS), zero in empty slots
    rhythm: Tensor  # (batch, RHYTHM_UNITS)
    qrs: Tensor  # (batch, measures), of each lead and of their activity
    t_waves: Tensor  # (batch, leads x T_MEASURES)
    peaks: Peaks


class StripNetwork(nn.Module):
    def __init__(
        self, shape: Shape, width: int, dropout: float, augment: bool, fields: Sequence[str]
    ) -> None:
        super().__init__()
        self.augment, self.fields, leads = augment, tuple(fields), len(shape.leads)
        self.resampling = Resampling(shape.samples, shape.rate, RATE)
        self.finder, self.comparison = BeatFinder(self.resampling.samples), BeatComparison()
        self.convolutions = nn.ModuleList(
            PatchConvolution(width if depth else 2 * leads + 2, width, taps, stride=2, bias=True)
            for depth, taps in enumerate(TAPS)
        )
        self.form = nn.Linear(PHASES * width, FORM_UNITS)
        self.beats = nn.Sequential(
            nn.Linear(BEAT_MEASURES, RHYTHM_UNITS), nn.ReLU(), nn.Linear(RHYTHM_UNITS, BEAT_UNITS), nn.ReLU()
        )
        self.rhythm = nn.Linear(STRIP_MEASURES, RHYTHM_UNITS)
        joined = FORM_UNITS + width + 2 * BEAT_UNITS + RHYTHM_UNITS
        joined += leads * (QRS_MEASURES + T_MEASURES) + 2 * len(ABOUT_QRS) + len(fields)
        self.dropout, self.mix = nn.Dropout(dropout), nn.Linear(joined, HIDDEN_UNITS)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        self.classifier = nn.Linear(joined + HIDDEN_UNITS, len(shape.classes))
        nn.init.normal_(self.classifier.weight, std=0.01)

    def forward(self, signal: Tensor, *fields: Tensor) -> Tensor:
        return self._classify(self._encode(signal), fields)

    def feature_map(self, signal: Tensor, *fields: Tensor) -> FeatureMap:
        """Each feature is shared out among the places in the strip that it came from, and summed again."""
        form, beats, rhythm, qrs, t_waves, peaks = self._encode(signal)
        steps = torch.arange(ceil(self.resampling.samples / STRIDE), device=signal.device)
        places = peaks.places[..., None] + STRIDE * torch.arange(PHASES, device=signal.device) - BEFORE
        nearest = (places / STRIDE).round().clamp(0, len(steps) - 1)
        # (batch, steps, slots, PHASES). The small constant shares evenly where there is no beat.
        lies_at = (nearest[:, None] == steps[:, None, None]) * peaks.found[:, None, :, None]
        shares = functional.normalize(lies_at.sum(2) + 1e-9, p=1, dim=1)
        at_peak = lies_at[..., QRS_PHASE]
        parts = [
            (shares[..., None] * form[:, None]).flatten(2),
            at_peak @ beats,
            shares[..., QRS_PHASE, None] * rhythm[:, None],
            shares[..., QRS_PHASE, None] * qrs[:, None],
            shares[..., T_PHASE, None] * t_waves[:, None],
        ]
        features = torch.cat(parts, 2)
        forms, by_beat, *rest = features.split([part.shape[2] for part in parts], 2)
        rhythm, qrs, t_waves = (part.sum(1) for part in rest)
        summed = Encoding(forms.sum(1).view_as(form), at_peak.mT @ by_beat, rhythm, qrs, t_waves, peaks)
        return FeatureMap(
            self._classify(summed, fields), features, STRIDE * self.resampling.step * steps.cpu()
        )

    def _encode(self, signal: Tensor) -> Encoding:
        varied = self.training and self.augment
        # Times and sums over a whole strip need more digits than bf16 has.
        with torch.autocast(signal.device.type, enabled=False):
            signal = self.resampling(signal)
            signal = vary_strip(signal) if varied else signal
            peaks = self.finder(signal)
            windows = cut_windows(signal, peaks.places)
            likeness = self.comparison(windows, peaks)
            of_strip, of_beats = rhythm_measures(peaks, likeness)
            beat = average_beat(windows, vary_weights(likeness.weights) if varied else likeness.weights)
            beat = vary_beat(beat) if varied else beat
            qrs, t_waves = lead_measures(beat, usual_interval(of_strip))
            active = activity(beat)
        form = torch.cat([1.5 * (beat / FINE_MV).tanh(), 3 * (beat / COARSE_MV).tanh(), active], 1).mT
        for convolution in self.convolutions:
            form = convolution(form).relu()
        beats, rhythm = self.beats(of_beats) * peaks.found[..., None], self.rhythm(of_strip).relu()
        about_qrs = active[..., ABOUT_QRS.start : ABOUT_QRS.stop : ABOUT_QRS.step]
        qrs = torch.cat([qrs.flatten(1), about_qrs.flatten(1)], 1)
        return Encoding(form, beats, rhythm, qrs, t_waves.flatten(1), peaks)

    def _classify(self, encoding: Encoding, fields: Sequence[Tensor]) -> Tensor:
        form, beats, rhythm, qrs, t_waves, peaks = encoding
        parts = [
            self.form(self.dropout(form.flatten(1))).relu(),
            form.mean(1),
            mean(beats, peaks.found[..., None])[:, 0],
            beats.amax(1),
            rhythm,
            qrs,
            t_waves,
            *scaled_fields(self.fields, fields),
        ]
        joined = torch.cat(parts, 1)
        logits: Tensor = self.classifier(torch.cat([joined, self.dropout(self.mix(joined).relu())], 1))
        return logits
