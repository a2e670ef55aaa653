import numpy as np
import pytest
import torch

from ecgfed_core.testing import LossSuite
from ecgfed_plugins.loss.balanced_ce import BalancedCrossEntropy

COUNTS = torch.tensor([900.0, 100, 25])


def slopes(loss):
    """Of each class's loss, at logits of zero."""
    logits = torch.zeros(3, 3, requires_grad=True)
    return torch.autograd.grad(loss(logits, torch.arange(3)).sum(), logits)[0]


class TestBalancedCrossEntropy(LossSuite):
    plugin = BalancedCrossEntropy()

    @pytest.mark.parametrize("power", [0, 0.5, 1])
    def test_on_examples_that_tell_nothing_no_class_is_preferred(self, power):
        each = slopes(BalancedCrossEntropy(power=power).build(COUNTS))
        np.testing.assert_allclose(COUNTS @ each, 0, atol=1e-4)
        assert 0.5 < each.abs().max() <= 1

    def test_weighs_by_the_root_of_rarity(self):
        losses = self.plugin.build(COUNTS)(torch.zeros(3, 3), torch.arange(3))
        np.testing.assert_allclose(losses, -np.log(np.array([30, 10, 5]) / 45) * [1 / 6, 1 / 2, 1], rtol=1e-5)

    @pytest.mark.parametrize("absent", [0, -2.5])
    def test_pushes_down_a_class_that_no_site_has(self, absent):
        assert slopes(self.plugin.build(torch.tensor([900, 100, absent])))[1, 2] > 0.3
