from ecgfed_core.contracts import Shape
from ecgfed_core.testing import ModelSuite
from ecgfed_plugins.model.attention_tcn import AttentionTcn


class TestAttentionTcn(ModelSuite):
    plugin = AttentionTcn()

    def test_has_the_published_size(self):
        network = self.plugin.build(
            Shape(classes=list("NSVFQ"), leads=["II"], rate=360, samples=300, peak=99)
        )
        convolutions = 64 * 30 + 7 * 64 * 64 * 30 + 8 * (64 + 64)
        skip, attention, classifier = 64 + 64, 3 * 64 * 64 + 2 * 64, 64 * 5 + 5
        assert sum(p.numel() for p in network.parameters()) == convolutions + skip + attention + classifier
