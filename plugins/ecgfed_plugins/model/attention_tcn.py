from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import ATTENTION, FEATURE_MAP, Capability, Model, Shape

if TYPE_CHECKING:
    from torch import nn


class AttentionTcn(Model):
    """Residual blocks of causal dilated convolutions, then self-attention over the beat."""

    name = "attention_tcn"

    filters: int = Field(64, ge=1, le=512, description="Channels of each convolution.")
    kernel: int = Field(30, ge=1, le=128, description="Taps of each convolution.")
    blocks: int = Field(4, ge=1, le=10, description="Residual blocks, with dilations 1, 2, 4 and so on.")
    dropout: float = Field(0.2, ge=0, le=0.9, description="After each convolution.")

    def offers(self) -> Collection[Capability]:
        return {ATTENTION, FEATURE_MAP}

    def gains_from_bf16(self, device: str, batch_size: int) -> bool:
        return device == "cpu"

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.tcn import AttentionTCN

        return AttentionTCN(
            len(shape.leads),
            len(shape.classes),
            filters=self.filters,
            kernel=self.kernel,
            dilations=tuple(2**block for block in range(self.blocks)),
            dropout=self.dropout,
        )
