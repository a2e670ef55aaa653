from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import FEATURE_MAP, WHOLE_RECORD, Capability, Input, Model, Shape

if TYPE_CHECKING:
    from torch import nn


class Compact(Model):
    """A small strided CNN on the beat and its rhythm; trains in seconds."""

    name = "compact"

    width: int = Field(32, ge=4, le=512, description="Channels of the first convolution.")
    hidden: int = Field(96, ge=4, le=2048, description="Units before the classifier.")
    record_context: bool = Field(True, description="Also compare with the record's median beat and mean RR.")

    def inputs(self) -> tuple[Input, ...]:
        return ("signal", "rr", "rr_means", "template") if self.record_context else ("signal", "rr")

    def needs(self) -> Mapping[Capability, str]:
        return {WHOLE_RECORD: "Set model.record_context = false."} if self.record_context else {}

    def offers(self) -> Collection[Capability]:
        return {FEATURE_MAP}

    def gains_from_bf16(self, device: str, batch_size: int) -> bool:
        # On small batches, the casts cost what the products save.
        return device == "cpu" and batch_size >= 64

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.compact import CompactNetwork

        return CompactNetwork(shape, self.width, self.hidden, self.record_context)
