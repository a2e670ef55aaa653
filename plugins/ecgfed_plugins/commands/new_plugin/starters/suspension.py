from __future__ import annotations

from collections.abc import Callable, Mapping
from statistics import median
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from ecgfed_core import hookimpl, stream
from ecgfed_core.contracts import Checkup, Health, Standing, Suspension

if TYPE_CHECKING:
    from torch import nn

FEWEST_ROWS = 20


class Starter(Suspension):
    """Suspends a site while the global model does little better there than on shuffled targets."""

    name = "starter"

    share: float = Field(0.25, gt=0, lt=1, description="Of its peers' skill, under which a site is behind.")
    patience: int = Field(3, ge=1, description="Rounds running that a site may be behind.")

    def measure(self, checkup: Checkup, network: nn.Module) -> Health | None:
        if len(rows := checkup.validation) < FEWEST_ROWS:
            return None
        outputs, targets = checkup.outputs(network, rows, None), checkup.cohort.targets[rows]
        shuffled = stream(checkup.config.seed, checkup.site).permutation(targets)
        loss, chance = (float(checkup.config.task.losses(outputs, own).mean()) for own in (targets, shuffled))
        return (
            Health(loss=loss, skill=1 - loss / chance) if np.isfinite(loss) and 0 < chance < np.inf else None
        )

    def review(self, standings: Mapping[str, Standing], health: Mapping[str, Health]) -> dict[str, Standing]:
        reviewed = dict(standings)
        for site, own in health.items():
            peers = [other.skill for name, other in health.items() if name != site]
            # While the model has learnt little at any site, it tells nothing about this one.
            behind = len(peers) > 1 and median(peers) > 0.2 and own.skill < self.share * median(peers)
            rounds = getattr(standings[site], "rounds_behind", 0) + 1 if behind else 0
            reviewed[site] = Standing.model_validate(
                {
                    "suspended_for": "skill" if rounds >= self.patience else None,
                    "reason": f"its skill is {own.skill:.2f}" + ", far below its peers'" * behind,
                    "rounds_behind": rounds,
                }
            )
        return reviewed


@hookimpl
def register_suspensions(register: Callable[[type[Suspension]], None]) -> None:
    register(Starter)
