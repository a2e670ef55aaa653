from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core.contracts import Input, Model, Shape

if TYPE_CHECKING:
    from torch import nn


class SpectralMlp(Model):
    """One tanh layer on fixed cosine and rhythm features; so few weights that DP's noise costs little."""

    name = "spectral_mlp"

    coefficients: int = Field(64, ge=1, le=1000, description="The lowest cosines kept of each lead.")
    hidden: int = Field(96, ge=1, le=4096, description="Units of the hidden layer.")

    def inputs(self) -> tuple[Input, ...]:
        return ("signal", "rr")

    def build(self, shape: Shape) -> nn.Module:
        from ecgfed_plugins.model.networks.spectral_mlp import SpectralNetwork

        return SpectralNetwork(shape, self.coefficients, self.hidden)
