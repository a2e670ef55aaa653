"""Every lead through one small encoder, weighted by attention over time and then over the leads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ecgfed_core.contracts import FeatureMap, Shape
from ecgfed_plugins.model.networks.patches import PatchConvolution

STEP_SECONDS = 0.02
BASELINE_SECONDS = 0.06  # The level of a lead is its mean until this long before R.
# Amplitudes above this are compressed, so that a tall QRS does not drown the ST segment.
KNEE_MILLIVOLTS = 0.25
# A lead's own score is a single weight, which would otherwise move too slowly for a short run.
PRIOR_GAIN = 10.0
GAIN_PER_DROPOUT, SHIFT_SECONDS_PER_DROPOUT = 1.0, 0.1
HIDDEN_SCORE = 30.0


class Table(nn.Module):
    """A learnt row for each lead or step, as a linear layer so that DP-SGD clips it the quick way."""

    def __init__(self, rows: int, width: int, spread: float) -> None:
        super().__init__()
        self.linear = nn.Linear(rows, width, bias=False)
        nn.init.normal_(self.linear.weight, std=spread)

    def forward(self, like: Tensor) -> Tensor:
        """(batch, rows, width)."""
        every = torch.eye(self.linear.in_features, dtype=like.dtype, device=like.device)
        rows: Tensor = self.linear(every.expand(like.shape[0], -1, -1))
        return rows


class LeadAttentionNetwork(nn.Module):
    spread: Tensor

    def __init__(self, shape: Shape, width: int, dropout: float, per_beat: bool) -> None:
        super().__init__()
        self.dropout = dropout
        self.largest_shift = round(dropout * SHIFT_SECONDS_PER_DROPOUT * shape.rate)
        self.baseline = max(0, shape.peak - round(BASELINE_SECONDS * shape.rate)) or shape.samples
        self.stride = max(1, round(STEP_SECONDS * shape.rate))
        steps = -(-shape.samples // (2 * self.stride))
        self.margin = 2 * steps * self.stride - shape.samples
        self.stem = PatchConvolution(self.stride, width, 3, bias=True)
        self.merge = PatchConvolution(width, width, 3, stride=2, bias=True)
        self.context = PatchConvolution(width, width, 5, bias=True)
        self.steps, self.leads = Table(steps, width, 0.3), Table(len(shape.leads), width, 0.1)
        self.priors = Table(len(shape.leads), 1, 0.0)
        self.time_scores = nn.Linear(width, 1, bias=False)
        # Beats are aligned, so a readout that knows each step's place learns sooner than a pooled one.
        self.summary = nn.Linear(steps * width, width)
        self.lead_scores = nn.Linear(width, 1, bias=False) if per_beat else None
        self.classifier = nn.Linear(width, len(shape.classes))
        for layer in (self.stem.linear, self.merge.linear, self.summary):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        # Each step's weight is shared among the samples between its neighbours.
        self.centres = 2 * torch.arange(steps) * self.stride + (self.stride - 1) / 2
        distances = (torch.arange(shape.samples) - self.centres[:, None]).abs()
        nearness = (1 - distances / (2 * self.stride)).clamp(min=0)
        self.register_buffer("spread", nearness / nearness.sum(1, keepdim=True), persistent=False)

    def forward(self, signal: Tensor) -> Tensor:
        return self.feature_map(signal).logits

    def feature_map(self, signal: Tensor) -> FeatureMap:
        features, summaries, by_lead, _ = self._attend(signal)
        return FeatureMap(self.classifier((by_lead[..., None] * summaries).sum(1)), features, self.centres)

    def lead_weights(self, signal: Tensor) -> Tensor:
        """(batch, leads), summing to one: the weights of the leads' summaries in their mean."""
        return self._attend(signal)[2]

    def attention(self, signal: Tensor) -> Tensor:
        """(batch, leads, samples), summing to one, and to `lead_weights` over the samples."""
        *_, by_lead, by_step = self._attend(signal)
        return by_lead[..., None] * (by_step @ self.spread)

    def _attend(self, signal: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each lead's features, summary and weight, and its weights over the steps."""
        shaken = self.training and self.dropout > 0
        features = self._encode(self._augment(signal) if shaken else signal)
        by_step = self.time_scores(features).squeeze(3).float().softmax(2)
        gates = (by_step * by_step.shape[2] ** 0.5).to(features.dtype)
        gated = functional.dropout((gates[..., None] * features).flatten(2), self.dropout, shaken)
        summaries = functional.relu(self.summary(gated) + self.leads(signal))
        scores = PRIOR_GAIN * self.priors(signal).squeeze(2).float()
        if self.lead_scores is not None:  # Bounded, to leave a small cohort less room to overfit.
            scores = scores + self.lead_scores(summaries).squeeze(2).tanh()
        if shaken:  # A finite penalty leaves the weights as they were if every lead is hidden.
            scores = scores - HIDDEN_SCORE * (torch.rand_like(scores) < self.dropout)
        return features, summaries, scores.softmax(1), by_step

    def _encode(self, signal: Tensor) -> Tensor:
        """(batch, leads, steps, width)."""
        level = signal[..., : self.baseline].mean(2, keepdim=True)
        compressed = functional.pad(((signal - level) / KNEE_MILLIVOLTS).asinh(), (0, self.margin))
        features = self.stem(compressed.unflatten(2, (-1, self.stride))).relu()
        features = (self.merge(features) + self.steps(signal)[:, None]).relu()
        return functional.relu(features + self.context(features))

    def _augment(self, signal: Tensor) -> Tensor:
        """A gain for each lead, and one shift for the beat."""
        batch, leads, samples = signal.shape
        gains = (self.dropout * GAIN_PER_DROPOUT * torch.randn_like(signal[..., :1])).exp()
        shifts = torch.randint(
            -self.largest_shift, self.largest_shift + 1, (batch, 1, 1), device=signal.device
        )
        taken = (torch.arange(samples, device=signal.device) + shifts).clamp(0, samples - 1)
        return gains * signal.gather(2, taken.expand(-1, leads, -1))
