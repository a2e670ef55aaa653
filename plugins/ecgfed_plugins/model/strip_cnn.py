from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import FEATURE_MAP, Capability, Model, Shape

if TYPE_CHECKING:
    from torch import nn


class StripCnn(Model):
    """A small network for whole records: a CNN on the strip's average beat, beside its rhythm."""

    name = "strip_cnn"

    width: int = Field(32, ge=4, le=512, description="Channels of each convolution.")
    dropout: float = Field(0.2, ge=0, lt=1, description="The share of features dropped in training.")
    augment: bool = Field(True, description="Vary gain, noise, filtering, leads and length in training.")
    fields: list[str] = Field([], description="Numbers to read beside the signal, such as age and sex.")

    def inputs(self) -> tuple[str, ...]:
        return ("signal", *self.fields)

    def offers(self) -> Collection[Capability]:
        return {FEATURE_MAP}

    def gains_from_bf16(self, device: str, batch_size: int) -> bool:
        return device == "cpu" and batch_size >= 32

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.strip_cnn import StripNetwork

        return StripNetwork(shape, self.width, self.dropout, self.augment, self.fields)
