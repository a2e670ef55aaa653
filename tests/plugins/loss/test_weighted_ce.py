import numpy as np
import torch
from sklearn.utils import compute_class_weight

from ecgfed_core.testing import LossSuite
from ecgfed_plugins.loss.weighted_ce import WeightedCrossEntropy


class TestWeightedCrossEntropy(LossSuite):
    plugin = WeightedCrossEntropy()

    def test_weights_are_scikit_learns_balanced_ones(self):
        weights = compute_class_weight("balanced", classes=np.arange(3), y=np.repeat([0, 1, 2], [90, 8, 2]))
        losses = self.plugin.build(torch.tensor([90.0, 8, 2]))(torch.zeros(3, 3), torch.arange(3))
        np.testing.assert_allclose(losses, weights * np.log(3), rtol=1e-5)
