import numpy as np
import pytest

from ecgfed_core.contracts import Aggregator
from ecgfed_core.errors import RefusedMessageError
from ecgfed_core.federation.link import ClearCodec
from ecgfed_core.federation.messages import Change
from ecgfed_core.federation.replica import Replica


class Momentum(Aggregator):
    def step(self, model, change, state):
        state["velocity"] = state.get("velocity", 0) / 2 + change
        return model + state["velocity"]


def change(number, *values, divisor=1.0):
    return Change(round=number, payload=np.array(values, "f4").tobytes(), divisor=divisor)


def opened(folder):
    return Replica(folder, np.ones(2, bool), Momentum(), ClearCodec())


def test_changes_apply_once_with_their_state_across_restarts(tmp_path):
    changes = [change(0, 1, 1), change(1, 1, 2, divisor=0.5), Change(round=2), change(3, 0, 0)]
    opened(tmp_path).catch_up(changes[:2])
    opened(tmp_path).catch_up(changes)
    assert (opened(tmp_path).round, opened(tmp_path).weights.tolist()) == (3, [4, 7])


def test_a_sum_that_is_not_finite_touches_neither_model_nor_state(tmp_path):
    opened(tmp_path).catch_up([change(0, 1, 1), change(1, np.nan, 5), change(2, 1, 1)])
    assert opened(tmp_path).weights.tolist() == [2, 2]


@pytest.mark.parametrize("changes", [[change(0, 1, 1), change(2, 1, 1)], [change(0, 1, 1, 1)]])
def test_a_gap_or_a_misshapen_start_is_refused(tmp_path, changes):
    with pytest.raises(RefusedMessageError):
        opened(tmp_path).catch_up(changes)


def test_the_last_rounds_are_averaged_across_restarts_and_frozen_weights_stay(tmp_path):
    changes = [change(0, 7, 0), change(1, 1), change(2, 2), Change(round=3), change(4, 3)]
    seen = []
    for number in range(5):
        replica = Replica(tmp_path, np.array([False, True]), Aggregator(), ClearCodec(), range(2, 5))
        replica.catch_up(changes[: number + 1])
        seen.append(replica.weights.tolist())
    assert seen == [[7, 0], [7, 1], [7, 3], [7, 3], [7, (3 + 3 + 6) / 3]]
