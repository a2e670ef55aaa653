"""The contract for judging whether a site's data is broken, so that its updates are set aside."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import ConfigDict, Field

from ecgfed_core.contracts.plugin import Options, Plugin
from ecgfed_core.data.recording import Floats, Integers

if TYPE_CHECKING:
    from torch import nn

    from ecgfed_core.config import RunConfig
    from ecgfed_core.data.cohort import Cohort


class Health(Options):
    """What a site reports of itself. history.csv shows these; a plugin may add any JSON values."""

    model_config = ConfigDict(extra="allow")

    loss: float
    skill: float
    local_skill: float | None = None


class Standing(Options):
    """What the server holds of a site. A plugin may add any JSON values, which last from round to round."""

    model_config = ConfigDict(extra="allow")

    suspended_for: str | None = None
    reason: str = ""


@dataclass(frozen=True)
class Checkup:
    """The rows on which a site may measure its health. `train` is None where its guard forbids those.

    `outputs` runs a network on rows. Given an order too, each row gets the signal of the one at that place.
    """

    site: str
    config: RunConfig
    cohort: Cohort
    train: Integers | None
    validation: Integers
    outputs: Callable[[nn.Module, Integers, Integers | None], Floats]


class Suspension(Plugin):
    hook_point = "suspension"

    enabled: bool = Field(True, description="Set aside the updates of sites whose data looks broken.")

    @abstractmethod
    def measure(self, checkup: Checkup, network: nn.Module) -> Health | None:
        """At a site, with the global model. None if it has too little data to tell."""

    def measure_again(self, checkup: Checkup, network: nn.Module, health: Health) -> Health:
        """At a site, with its own model after training."""
        return health

    @abstractmethod
    def review(self, standings: Mapping[str, Standing], health: Mapping[str, Health]) -> dict[str, Standing]:
        """At the server: each site's standing after a round. Not every site has sent its health."""
