from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from ecgfed_core.contracts import BATCH_STATISTICS, FEATURE_MAP, Capability, Model, Shape

if TYPE_CHECKING:
    from torch import nn

    from ecgfed_core import RunConfig


class Resnet18(Model):
    """ResNet18 on the stacked leads, in its 1-D form; optionally from ImageNet weights."""

    name = "resnet18"

    norm: Literal["auto", "batch", "group"] = Field(
        "auto", description="BatchNorm or GroupNorm; auto is group under DP and batch otherwise."
    )
    pretrained: bool = Field(False, description="Start from ImageNet weights, downloaded from Hugging Face.")
    weights: str | None = Field(
        None, description="Start from this safetensors file of a 2-D ResNet18 instead."
    )

    def settled(self, config: RunConfig) -> Self:
        if self.norm != "auto":
            return self
        return self.model_copy(update={"norm": "group" if config.rules_out(BATCH_STATISTICS) else "batch"})

    def needs(self) -> Mapping[Capability, str]:
        return {BATCH_STATISTICS: 'Set model.norm = "group".'} if self.norm == "batch" else {}

    def offers(self) -> Collection[Capability]:
        return {FEATURE_MAP}

    def gains_from_bf16(self, device: str, batch_size: int) -> bool:
        return device == "cpu"

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.resnet import ResNet

        return ResNet(len(shape.leads), len(shape.classes), group_norm=self.norm == "group")

    def initialise(self, network: nn.Module) -> None:
        from ecgfed_plugins.model.networks.resnet_weights import load_image_weights

        if self.pretrained or self.weights:
            load_image_weights(network, self.weights)
