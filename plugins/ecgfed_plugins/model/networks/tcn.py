"""A temporal convolutional network (Bai et al.) with self-attention over the steps."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ecgfed_core.contracts import FeatureMap
from ecgfed_plugins.model.networks.tcn_attention import received_attention
from ecgfed_plugins.model.networks.tcn_layers import CausalConvolution, Projection, Tape


class ResidualBlock(nn.Module):
    """Two causal convolutions beside a skip path, on (steps, batch, channels)."""

    def __init__(self, channels: int, filters: int, kernel: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.first = CausalConvolution(channels, filters, kernel, dilation, dropout)
        self.second = CausalConvolution(filters, filters, kernel, dilation, dropout)
        self.skip = Projection(channels, filters) if channels != filters else None

    def forward(self, inputs: Tensor, tape: Tape | None = None) -> Tensor:
        convolved: Tensor = self.second(self.first(inputs, tape), tape)
        skipped: Tensor = inputs if self.skip is None else self.skip(inputs, tape)
        return (convolved + skipped).relu_()


class AttentionTCN(nn.Module):
    """Classifies (batch, leads, samples) signals: residual blocks, self-attention, a mean over steps."""

    examples_at_once: int = 16

    def __init__(
        self,
        leads: int,
        classes: int,
        *,
        filters: int = 64,
        kernel: int = 30,
        dilations: Sequence[int] = (1, 2, 4, 8),
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            ResidualBlock(filters if index else leads, filters, kernel, dilation, dropout)
            for index, dilation in enumerate(dilations)
        )
        self.query = Projection(filters, filters)
        # A bias on the keys would shift all of a query's scores alike, which softmax ignores.
        self.key = Projection(filters, filters, bias=False)
        self.value = Projection(filters, filters)
        self.classifier = Projection(filters, classes)

    def forward(self, signal: Tensor) -> Tensor:
        """Logits, (batch, classes), in the signal's precision."""
        return self._logits(signal, None)

    def attention(self, signal: Tensor) -> Tensor:
        """The attention each step receives, (batch, samples), averaged over queries and summing to one."""
        received = self._received(self._features(signal, None), None).to(signal.dtype)
        return received / received.sum(1, keepdim=True)

    def feature_map(self, signal: Tensor) -> FeatureMap:
        """The first block's. Later ones see most of the window, so their steps point at no wave."""
        first, *later = self.blocks
        features = first(signal.permute(2, 0, 1)).transpose(0, 1)
        logits = self._classify(nn.Sequential(*later)(features.transpose(0, 1)), None)
        # A causal step sees only the past.
        reach = sum(layer.reach for layer in first.children() if isinstance(layer, CausalConvolution))
        return FeatureMap(logits, features, torch.arange(signal.shape[2]) - reach / 2)

    def example_gradients(
        self, inputs: Sequence[Tensor], losses: Callable[[Tensor], Tensor]
    ) -> list[Tensor | None]:
        """Each example's own gradient, (batch, *parameter.shape), in the order of `parameters()`.

        Those of a frozen layer are None.
        `inputs` are the arguments of `forward`; `losses` maps the logits to one loss for each example.
        """
        (signal,) = inputs
        if not len(signal):
            return [parameter.new_zeros(0, *parameter.shape) for parameter in self.parameters()]
        tape: Tape = []
        with torch.enable_grad():
            total = losses(self._logits(signal.detach().requires_grad_(), tape)).sum()
        tape = [record for record in tape if any(own.requires_grad for own in record.layer.parameters())]
        # Examples never mix, so the total's gradient at a layer's outputs holds each example's own.
        d_outputs = torch.autograd.grad(total, [record.outputs for record in tape])
        found: dict[Tensor, Tensor] = {}
        with torch.no_grad():
            for record, d_output in zip(tape, d_outputs, strict=True):
                gradients = record.layer.example_gradients(record.inputs, d_output)
                found.update(zip(record.layer.parameters(), gradients, strict=True))
        return [found.get(parameter) for parameter in self.parameters()]

    def _features(self, signal: Tensor, tape: Tape | None) -> Tensor:
        features = signal.permute(2, 0, 1)
        if torch.is_autocast_enabled(signal.device.type):
            features = features.to(torch.get_autocast_dtype(signal.device.type))
        for block in self.blocks:
            features = block(features, tape)
        return features

    def _received(self, features: Tensor, tape: Tape | None) -> Tensor:
        return received_attention(self.query(features, tape), self.key(features, tape))

    def _logits(self, signal: Tensor, tape: Tape | None) -> Tensor:
        return self._classify(self._features(signal, tape), tape).to(signal.dtype)

    def _classify(self, features: Tensor, tape: Tape | None) -> Tensor:
        # The value projection is affine and the attention sums to one, so pooling can come first.
        pooled = (self._received(features, tape).T.unsqueeze(2) * features).sum(0, keepdim=True)
        logits: Tensor = self.classifier(self.value(pooled, tape), tape)
        return logits[0]
