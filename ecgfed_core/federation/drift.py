"""How far a site's training keeps pulling away from the global model, and the aggregator's answer to that."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor, nn

from ecgfed_core.config import RunConfig
from ecgfed_core.data.recording import Floats
from ecgfed_core.federation.replica import checked
from ecgfed_core.federation.site_state import SiteState
from ecgfed_core.learning.weights import by_parameter

Regulariser = Callable[[Sequence[Tensor]], Callable[[], None]]
# Of the full learning rate. Below it, a round's drift is mostly rounding.
LEAST_RATE = 1e-3


def corrected(
    config: RunConfig, network: nn.Module, shared: Floats, state: SiteState, number: int
) -> tuple[Regulariser, Floats | None]:
    """The regulariser of this round, and the drift to save with its local model, if that is used."""
    aggregator, train = config.aggregator, config.train
    drift = np.zeros_like(shared) if state.drift is None else state.drift
    if state.round and state.round == number - 1 and np.isfinite(state.weights).all():
        rate = max(train.rate_in(state.round, config.rounds, 0.5) / train.learning_rate, LEAST_RATE)
        drift = drift + (state.weights - shared) / np.float32(rate)
    if (correction := aggregator.correction(drift)) is None:
        return aggregator.regulariser, None
    shifts = by_parameter(network, checked(correction, drift, aggregator, "correction"))

    def regulariser(parameters: Sequence[Tensor]) -> Callable[[], None]:
        regularise = aggregator.regulariser(parameters)

        def correct() -> None:
            regularise()
            for parameter, shift in shifts.items():
                if parameter.grad is not None:
                    parameter.grad.add_(shift)

        return correct

    return regulariser, drift
