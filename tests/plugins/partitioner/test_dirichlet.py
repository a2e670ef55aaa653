import numpy as np
import pytest

from ecgfed_core.testing import PartitionerSuite
from ecgfed_plugins.partitioner.dirichlet import Dirichlet


class TestDirichlet(PartitionerSuite):
    plugin = Dirichlet(alpha=0.01)


@pytest.mark.parametrize("alpha", [0.2, 5.0])
def test_shares_have_the_distributions_variance(alpha):
    labels = np.repeat(np.arange(200), 200)
    dealt = Dirichlet(alpha=alpha).deal(np.eye(200, dtype=int)[labels], [], np.random.default_rng(0))
    shares = np.bincount(labels * 5 + dealt, minlength=1000) / 200
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.15)
