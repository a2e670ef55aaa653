from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import ATTENTION, FEATURE_MAP, Capability, Model, Shape

if TYPE_CHECKING:
    from torch import nn


class LeadAttention(Model):
    """A small encoder shared by the leads, with attention over leads and time; trains in seconds."""

    name = "lead_attention"

    width: int = Field(32, ge=4, le=512, description="Features of each lead at each step.")
    dropout: float = Field(
        0.2,
        ge=0,
        le=0.9,
        description="Share of leads and features hidden in training; scales the random gain and shift.",
    )
    per_beat: bool = Field(False, description="Let each beat adjust the learnt weights of the leads.")

    def offers(self) -> Collection[Capability]:
        return {ATTENTION, FEATURE_MAP}

    def gains_from_bf16(self, device: str, batch_size: int) -> bool:
        return device == "cpu"

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.lead_attention import LeadAttentionNetwork

        return LeadAttentionNetwork(shape, self.width, self.dropout, self.per_beat)
