from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from ecgfed_core.contracts import BATCH_STATISTICS, FEATURE_MAP, Capability, Model, Shape

if TYPE_CHECKING:
    from torch import nn

    from ecgfed_core import RunConfig


class Resnet1d(Model):
    """ResNet1D-34, the standard network for whole records (He et al., 2016, along time)."""

    name = "resnet1d"

    depth: Literal[18, 34] = Field(34, description="The number of layers.")
    norm: Literal["auto", "batch", "group"] = Field(
        "auto", description="BatchNorm or GroupNorm; auto is group under DP and batch otherwise."
    )
    fields: list[str] = Field([], description="Numbers to read beside the signal, such as age and sex.")

    def settled(self, config: RunConfig) -> Self:
        if self.norm != "auto":
            return self
        return self.model_copy(update={"norm": "group" if config.rules_out(BATCH_STATISTICS) else "batch"})

    def inputs(self) -> tuple[str, ...]:
        return ("signal", *self.fields)

    def needs(self) -> Mapping[Capability, str]:
        return {BATCH_STATISTICS: 'Set model.norm = "group".'} if self.norm == "batch" else {}

    def offers(self) -> Collection[Capability]:
        return {FEATURE_MAP}

    def gains_from_bf16(self, device: str, batch_size: int) -> bool:
        return device == "cpu"

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.resnet1d import ResNet1d

        return ResNet1d(len(shape.leads), len(shape.classes), self.depth, self.norm == "group", self.fields)
