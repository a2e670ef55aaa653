import numpy as np
import pytest
import torch

from ecgfed_core import EcgfedError, load_config
from tests.support import TINY, model_bytes, train

BOTH = [{"name": "fedprox", "mu": 0.5}, "median"]


def test_each_job_is_done_by_the_member_that_defines_it():
    listed = [*BOTH, "class_weighted", {"name": "fedadam", "fraction": 0.4}]
    whole = load_config({"aggregator": listed}).aggregator
    updates = [np.float32([value]) for value in (1, 2, 60)]
    assert whole.combine(updates, [1, 1, 1]) == 2 and whole.how_many(5) == 2
    assert whole.site_weight(9, [8, 1], [80, 2]) == pytest.approx(0.6)
    assert whole.step(updates[0], updates[1], {}) == whole.members()[3].step(updates[0], updates[1], {}) != 3
    parameter = torch.zeros(1, requires_grad=True)
    pull = whole.regulariser([parameter])
    parameter.data += 2
    parameter.grad = torch.zeros(1)
    pull()
    assert parameter.grad.item() == 1


def test_fedprox_with_a_median_trains_and_is_neither_alone():
    both, *alone = (train(TINY, {"aggregator": own, "rounds": 1}) for own in (BOTH, *BOTH))
    assert len({model_bytes(result) for result in (both, *alone)}) == 3
    assert load_config(both.folder).aggregator == both.config.aggregator


def test_a_list_that_only_sums_can_be_encrypted():
    assert load_config(
        {"aggregator": ["fedprox", "fedadam"], "transport": "tenseal"}
    ).aggregator.title.endswith("fedprox + fedadam'")


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"aggregator": ["median", "trimmed_mean"]}, "median and trimmed_mean both combine"),
        (
            {"aggregator": BOTH, "transport": "tenseal"},
            "aggregator 'median' needs updates that the server can read",
        ),
        (
            {"aggregator": ["fedprox", "fedadam"], "model": {"name": "resnet18", "norm": "batch"}},
            "'fedadam' rules out",
        ),
    ],
)
def test_what_cannot_compose_is_refused_by_name(run, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(run)
