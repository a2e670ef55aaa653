import torch

from ecgfed_core.testing import ExplainerSuite
from ecgfed_plugins.explainer.attention import Attention
from ecgfed_plugins.model.attention_tcn import AttentionTcn


class TestAttention(ExplainerSuite):
    plugin = Attention()
    model = AttentionTcn(filters=16, kernel=5)

    def test_leads_share_each_steps_attention(self):
        network = torch.nn.Module()
        network.attention = lambda signal: torch.tensor([[0.5, 0.0, 0.5]])
        weights = self.plugin.explain(network, [torch.zeros(1, 2, 3)], torch.zeros(1))
        assert weights.tolist() == [[[0.25, 0, 0.25]] * 2]
