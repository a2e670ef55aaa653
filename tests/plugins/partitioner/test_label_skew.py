import numpy as np

from ecgfed_core.testing import PartitionerSuite
from ecgfed_plugins.partitioner.label_skew import LabelSkew


class TestLabelSkew(PartitionerSuite):
    plugin = LabelSkew()

    def test_sizes_and_mixes_differ_within_the_spread(self):
        labels = np.repeat([0, 1, 2], 5000)
        dealt = self.plugin.deal(np.eye(3, dtype=int)[labels], [], np.random.default_rng(0))
        held = np.bincount(labels * 5 + dealt).reshape(3, 5)
        assert (held.max(1) / held.min(1) <= 5).all()
        assert np.ptp(held.sum(0)) > 500 and np.ptp(held[0] / held.sum(0)) > 0.1
