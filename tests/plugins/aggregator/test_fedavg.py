import numpy as np

from ecgfed_core.config.combinations import needs_of
from ecgfed_core.testing import AggregatorSuite
from ecgfed_plugins.aggregator.fedavg import FedAvg


class TestFedAvg(AggregatorSuite):
    plugin = FedAvg(fraction=0.8)

    def test_is_the_mean_weighted_by_size(self):
        updates = list(np.array([[4, 0], [0, 8]], np.float32))
        change = self.plugin.combine(updates, [self.plugin.weight(300), self.plugin.weight(100)])
        assert self.plugin.step(np.ones(2, np.float32), change, {}).tolist() == [4, 3]
        assert not needs_of(self.plugin)

    def test_draws_each_site_equally_often(self):
        drawn = [self.plugin.select(list("abcde"), np.random.default_rng(seed)) for seed in range(1000)]
        assert {len(sites) for sites in drawn} == {4}
        np.testing.assert_allclose(np.unique(drawn, return_counts=True)[1], 800, atol=50)
