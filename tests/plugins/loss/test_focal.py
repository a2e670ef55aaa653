import numpy as np
import pytest
import torch

from ecgfed_core.testing import LossSuite
from ecgfed_plugins.loss.focal import Focal


class TestFocal(LossSuite):
    plugin = Focal()


class TestGentleWeightedFocal(LossSuite):
    plugin = Focal(gamma=0.5, power=1)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_is_the_papers_formula(gamma):
    p = np.array([0.9, 0.07, 0.03])
    losses = Focal(gamma=gamma).build(torch.tensor([5.0, 2, 1]))(
        torch.tensor(p).log().expand(3, 3), torch.arange(3)
    )
    np.testing.assert_allclose(losses, -((1 - p) ** gamma) * np.log(p), rtol=1e-5)
