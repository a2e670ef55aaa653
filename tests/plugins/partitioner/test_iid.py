import numpy as np

from ecgfed_core.testing import PartitionerSuite
from ecgfed_plugins.partitioner.iid import Iid


class TestIid(PartitionerSuite):
    plugin = Iid()

    def test_sites_are_equal_in_size_and_alike_in_mix(self):
        labels = np.repeat([0, 1], [8000, 2000])
        dealt = self.plugin.deal(np.eye(2, dtype=int)[labels], [], np.random.default_rng(0))
        assert np.bincount(dealt).tolist() == [2000] * 5
        np.testing.assert_allclose(np.bincount(dealt, labels) / 2000, 0.2, atol=0.03)
