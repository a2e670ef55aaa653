from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from ecgfed_core import hookimpl
from ecgfed_core.contracts import Model, Shape

if TYPE_CHECKING:
    from torch import nn


class Starter(Model):
    """One hidden layer over the beat's samples."""

    name = "starter"

    hidden: int = Field(64, ge=1, description="Units of the hidden layer.")

    def build(self, shape: Shape) -> nn.Module:
        from torch import nn  # Imported here, so that `ecgfed --help` stays instant.

        return nn.Sequential(
            nn.Flatten(),
            nn.Linear(len(shape.leads) * shape.samples, self.hidden),
            nn.ReLU(),
            nn.Linear(self.hidden, len(shape.classes)),
        )


@hookimpl
def register_models(register: Callable[[type[Model]], None]) -> None:
    register(Starter)
