from collections.abc import Iterable

from pydantic import Field

from ecgfed_core import RunConfig
from ecgfed_core.contracts import Aggregator, Floats


class Scaffold(Aggregator):
    """FedAvg in which each site cancels its own drift from the others (SCAFFOLD; Karimireddy et al., 2020).

    A site reads its control variate off the global model, so nothing more is sent.
    """

    name = "scaffold"

    strength: float = Field(
        0.006, ge=0, description="The gradient gains this times the site's drift so far; 0 is FedAvg."
    )

    def correction(self, drift: Floats) -> Floats:
        return self.strength * drift

    def problems(self, config: RunConfig) -> Iterable[str]:
        """The sites' corrections cancel out only if the next model is the mean of all their local ones."""
        for part in config.aggregator.members():
            kind = type(part)
            if getattr(part, "fraction", 1) < 1:
                yield "every site must train in every round. Remove aggregator.fraction."
            if issubclass(kind, Aggregator) and (kind.step, kind.combine) != (
                Aggregator.step,
                Aggregator.combine,
            ):
                yield f"the next model must be a mean, and that of {part.title} is not. Keep one of them."
