import torch

from ecgfed_core.testing import LossSuite
from ecgfed_plugins.loss.ce import CrossEntropy


class TestCrossEntropy(LossSuite):
    plugin = CrossEntropy()

    def test_is_pytorchs(self):
        logits, labels = torch.linspace(-3, 3, 12).view(4, 3), torch.tensor([0, 2, 1, 1])
        expected = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        torch.testing.assert_close(self.plugin.build(torch.ones(3))(logits, labels), expected)
